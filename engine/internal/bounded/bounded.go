// Package bounded reads a stream of unknown length, so that refusing one that is
// too long costs little memory. The price is that a long stream which turns out
// to fit has to be read a second time.
package bounded

import (
	"bytes"
	"errors"
	"io"
)

const (
	// UsualRoom is how much of a stream to keep while nothing says that it will fit.
	UsualRoom = 16 << 20
	// small is how much is read before the whole room is allocated.
	small = 1 << 20
)

// ErrTooLarge means that a stream is over its limit.
var ErrTooLarge = errors.New("too large")

// Read returns the size of a stream of at most limit bytes. It returns the bytes
// too if there are at most room of them, and otherwise only counts them.
func Read(stream io.Reader, room, limit int64) (data []byte, size int64, err error) {
	room = min(room, limit)
	data, err = io.ReadAll(io.LimitReader(stream, min(room, small)))
	if err == nil && len(data) == small {
		buffer := bytes.NewBuffer(append(make([]byte, 0, room+bytes.MinRead), data...))
		_, err = buffer.ReadFrom(io.LimitReader(stream, room-small))
		data = buffer.Bytes()
	}
	size = int64(len(data))
	if err != nil || size < room {
		return data, size, err
	}
	// The bytes are let go before the rest is counted, which can take minutes.
	if _, err := io.CopyN(io.Discard, stream, 1); errors.Is(err, io.EOF) {
		return data, size, nil
	} else if err != nil {
		return nil, size, err
	}
	rest, err := io.Copy(io.Discard, io.LimitReader(stream, limit-size))
	size += 1 + rest
	if size > limit {
		return nil, size, ErrTooLarge
	}
	return nil, size, err
}
