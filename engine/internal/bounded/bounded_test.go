package bounded

import (
	"bytes"
	"errors"
	"io"
	"testing"
	"testing/iotest"
)

func TestAStreamIsKeptCountedOrRefused(t *testing.T) {
	all := bytes.Repeat([]byte("0123456789"), small)
	for _, room := range []int64{0, 10, small, small + 1, 2 * small} {
		for _, limit := range []int64{room, room + 1, 3 * small} {
			for _, length := range []int64{0, max(room-1, 0), room, room + 1, limit, limit + 1} {
				data, size, err := Read(bytes.NewReader(all[:length]), room, limit)
				want := all[:length]
				if length > room {
					want = nil
				}
				if length > limit != errors.Is(err, ErrTooLarge) || length <= limit && (err != nil || size != length) || !bytes.Equal(data, want) {
					t.Errorf("%d bytes with room for %d and a limit of %d: kept %d of %d, %v", length, room, limit, len(data), size, err)
				}
			}
		}
	}
}

func TestAStreamThatBreaksOffIsAnError(t *testing.T) {
	for _, length := range []int{5, small, small + 5, 2 * small, 2*small + 5} {
		stream := io.MultiReader(bytes.NewReader(make([]byte, length)), iotest.ErrReader(io.ErrUnexpectedEOF))
		if _, _, err := Read(stream, 2*small, 3*small); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("after %d bytes: %v", length, err)
		}
	}
}
