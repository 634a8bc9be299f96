package l4module

import "runtime"

// growStack takes a new connection's stack to 16 KiB in one step. A limiter or the dialling
// of an upstream needs that much anyway, but would get there in two steps and from deep
// down, and Go adjusts every frame at each. The argument must be false: it only keeps
// the compiler from dropping the frame, which is never written.
//
//go:noinline
func growStack(use bool) {
	if use {
		var frame [6 << 10]byte
		runtime.KeepAlive(&frame)
	}
}
