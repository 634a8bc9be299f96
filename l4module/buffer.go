package l4module

import (
	"bytes"

	"github.com/mholt/caddy-l4/layer4"

	"github.com/caddyguard/caddy-guard/l4module/internal/unexported"
)

// detachBuffer gives cx its own memory for the bytes that are read ahead.
// caddy-l4's listener wrapper returns that buffer to a pool while the HTTP
// server has yet to read it, so one client could be served another's request.
func detachBuffer(cx *layer4.Connection) {
	if buffer := unexported.Field[[]byte](cx, "buf"); buffer != nil {
		*buffer = bytes.Clone(*buffer)
	}
}
