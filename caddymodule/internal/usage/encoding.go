package usage

import (
	"compress/gzip"
	"compress/zlib"
	"errors"
	"io"
	"iter"
	"net/http"
	"strings"

	"github.com/klauspost/compress/zstd"
)

// zstdWindow is the most that HTTP allows, by RFC 9659.
const zstdWindow = 8 << 20

var decoders = map[string]func(io.Reader) (io.ReadCloser, error){
	"gzip":    func(r io.Reader) (io.ReadCloser, error) { return gzip.NewReader(r) },
	"deflate": zlib.NewReader,
	"zstd": func(r io.Reader) (io.ReadCloser, error) {
		d, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(true), zstd.WithDecoderMaxWindow(zstdWindow))
		if err != nil {
			return nil, err
		}
		return d.IOReadCloser(), nil
	},
}

// AskForReadable keeps a request from asking for an answer whose cost cannot be
// read: in another encoding, in part, or in compressed messages of a WebSocket.
func AskForReadable(request http.Header) {
	request.Del("Range")
	request.Del("Sec-WebSocket-Extensions")
	if request["Accept-Encoding"] == nil {
		return
	}
	var readable []string
	for offer := range strings.SplitSeq(strings.Join(request["Accept-Encoding"], ","), ",") {
		if name, _, _ := strings.Cut(offer, ";"); decoders[strings.ToLower(strings.TrimSpace(name))] != nil {
			readable = append(readable, strings.TrimSpace(offer))
		}
	}
	if readable == nil {
		readable = []string{"identity"}
	}
	request.Set("Accept-Encoding", strings.Join(readable, ", "))
}

// decompressor turns a decoder, which reads, into something that is written to.
// The decoder runs as a coroutine, so all that a write holds is scanned when it returns.
type decompressor struct {
	input  []byte
	pause  func(struct{}) bool
	resume func() (struct{}, bool)
	stop   func()
	err    error
}

func newDecompressor(open func(io.Reader) (io.ReadCloser, error), scan func([]byte)) *decompressor {
	d := new(decompressor)
	d.resume, d.stop = iter.Pull(func(pause func(struct{}) bool) {
		d.pause = pause
		plain, err := open(d)
		if d.err = err; err != nil {
			return
		}
		defer plain.Close()
		// Otherwise gzip holds its last bytes back while it looks for another member.
		members, isGzip := plain.(*gzip.Reader)
		for buffer := make([]byte, 8<<10); d.err == nil; {
			if isGzip {
				members.Multistream(false)
			}
			var n int
			n, d.err = plain.Read(buffer)
			if scan(buffer[:n]); isGzip && errors.Is(d.err, io.EOF) {
				d.err = members.Reset(d)
			}
		}
	})
	return d
}

func (d *decompressor) write(data []byte) {
	d.input = data
	d.resume()
	d.input = nil
}

func (d *decompressor) await() error {
	for len(d.input) == 0 {
		if !d.pause(struct{}{}) {
			return io.EOF
		}
	}
	return nil
}

func (d *decompressor) Read(into []byte) (int, error) {
	err := d.await()
	n := copy(into, d.input)
	d.input = d.input[n:]
	return n, err
}

// ReadByte keeps decoders from adding a buffer, in which a member's start would be lost.
func (d *decompressor) ReadByte() (byte, error) {
	var one [1]byte
	_, err := d.Read(one[:])
	return one[0], err
}
