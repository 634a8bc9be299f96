package accesslog

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// maxLine is far above what the headers that a server accepts can make.
	maxLine       = 4 << 20
	readBuffer    = 64 << 10
	maxZstdWindow = 128 << 20
)

var errLineTooLong = fmt.Errorf("it is past the limit of %d MiB", maxLine>>20)

// unsupported are the signatures of the archives that must be unpacked first.
var unsupported = map[string]string{"BZh": "bzip2", "\xfd7zXZ": "xz", "PK\x03\x04": "zip"}

// decode undoes compression and UTF-16, going by content and not by name.
func decode(raw io.Reader) (io.Reader, error) {
	text := bufio.NewReaderSize(raw, readBuffer)
	head, err := text.Peek(8)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	for signature, format := range unsupported {
		if bytes.HasPrefix(head, []byte(signature)) {
			return nil, fmt.Errorf("it is in the %s format: unpack it, or pipe it in and name the log -", format)
		}
	}
	var unpacked io.Reader
	switch {
	case bytes.HasPrefix(head, []byte("\x1f\x8b")):
		unpacked, err = gzip.NewReader(text)
	case bytes.HasPrefix(head, []byte("\x28\xb5\x2f\xfd")):
		// With a concurrency of one it starts no goroutine, and needs no closing.
		unpacked, err = zstd.NewReader(text, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow))
	default:
		unpacked, err = text, nil
	}
	if err != nil {
		return nil, err
	}
	return transform.NewReader(unpacked, unicode.BOMOverride(transform.Nop)), nil
}

// lineReader splits at LF, CRLF and CR, and skips over lines that are too long.
type lineReader struct {
	scanner *bufio.Scanner
	// number is that of the line last returned.
	number   uint64
	skipping bool
	afterCR  bool
}

func newLineReader(text io.Reader) *lineReader {
	r := &lineReader{scanner: bufio.NewScanner(text)}
	r.scanner.Buffer(make([]byte, readBuffer), 2*maxLine)
	r.scanner.Split(r.split)
	return r
}

func (r *lineReader) split(data []byte, atEOF bool) (advance int, line []byte, err error) {
	if r.afterCR && len(data) > 0 && data[0] == '\n' {
		advance, data = 1, data[1:]
	}
	end := bytes.IndexByte(data, '\n')
	if end < 0 {
		end = len(data)
	}
	if cr := bytes.IndexByte(data[:end], '\r'); cr >= 0 {
		end = cr
	}
	r.skipping = r.skipping || end > maxLine
	switch {
	case end < len(data):
		r.afterCR = data[end] == '\r'
		return advance + end + 1, data[:end], nil
	case atEOF && (end > 0 || r.skipping):
		return advance + end, []byte(string(data)), bufio.ErrFinalToken
	case r.skipping:
		r.afterCR = false
		return advance + end, nil, nil
	}
	return 0, nil, nil
}

// next returns the next line that is not blank, errLineTooLong in place of
// one, or at the end the reader's error or io.EOF.
func (r *lineReader) next() (string, error) {
	for r.scanner.Scan() {
		r.number++
		if r.skipping {
			r.skipping = false
			return "", errLineTooLong
		}
		// Rotating by truncation leaves zeros, and joining files leaves their BOMs.
		if line := bytes.Trim(bytes.TrimPrefix(r.scanner.Bytes(), []byte("\ufeff")), " \t\x00\x1a"); len(line) > 0 {
			return string(line), nil
		}
	}
	if err := r.scanner.Err(); err != nil {
		return "", err
	}
	return "", io.EOF
}
