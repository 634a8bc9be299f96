package usage

import "encoding/binary"

// Frames follows what a server sends on a WebSocket, by RFC 6455, without holding a frame.
type Frames struct {
	// head is as much of the current frame's header as has come.
	head []byte
	// left is what remains of its payload.
	left uint64
}

// headBytes is the length of a header, given its first two bytes.
func headBytes(head []byte) int {
	length := 2
	switch head[1] & 0x7f {
	case 126:
		length += 2
	case 127:
		length += 8
	}
	if head[1]&0x80 != 0 {
		length += 4
	}
	return length
}

func (f *Frames) inPayload() bool { return len(f.head) >= 2 && len(f.head) == headBytes(f.head) }

// Next takes the start of data, up to the end of a frame at most. It returns how many bytes
// it took, those of them that are a part of a message, and whether that message has ended.
func (f *Frames) Next(data []byte) (taken int, message []byte, ended bool) {
	for !f.inPayload() {
		if taken == len(data) {
			return taken, nil, false
		}
		f.head, taken = append(f.head, data[taken]), taken+1
		if !f.inPayload() {
			continue
		}
		switch f.left = uint64(f.head[1] & 0x7f); f.left {
		case 126:
			f.left = uint64(binary.BigEndian.Uint16(f.head[2:]))
		case 127:
			f.left = binary.BigEndian.Uint64(f.head[2:])
		}
	}
	size := int(min(f.left, uint64(len(data)-taken)))
	f.left -= uint64(size)
	isLast, isControl := f.head[0]&0x80 != 0, f.head[0]&0x08 != 0
	if !isControl {
		message, ended = data[taken:taken+size], isLast && f.left == 0
	}
	if f.left == 0 {
		f.head = f.head[:0]
	}
	return taken + size, message, ended
}
