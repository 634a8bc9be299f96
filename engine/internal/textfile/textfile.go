// Package textfile turns text files, however an editor or a download saved
// them, into plain UTF-8.
package textfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"unicode/utf16"
	"unicode/utf8"
	"unsafe"
)

var signatures = []struct{ magic, problem string }{
	{"\x1f\x8b", "the file is gzip-compressed; unpack it first (gunzip, or curl --compressed)"},
	{"PK\x03\x04", "the file is a zip archive or a spreadsheet workbook; unpack it, or export it as CSV"},
	{"\xd0\xcf\x11\xe0", "the file is a spreadsheet workbook; export it as CSV"},
	{"\xfd7zXZ\x00", "the file is xz-compressed; unpack it first"},
	{"\x28\xb5\x2f\xfd", "the file is zstd-compressed; unpack it first"},
	{"\xff\xfe\x00\x00", "the file is UTF-32; save it as UTF-8"},
	{"\x00\x00\xfe\xff", "the file is UTF-32; save it as UTF-8"},
	{`{\rtf`, "the file is rich text (RTF); save it as plain text"},
}

// Decode returns data as UTF-8 with "\n" line ends and no byte order marks. It
// reads UTF-16 that has a mark, and takes bytes that are not UTF-8 as Latin-1.
// The result may share the memory of data, so nothing may change that afterwards.
// Archives, other binary files and HTML are errors, to which the caller adds the
// file's name.
func Decode(data []byte) (string, error) {
	for _, s := range signatures {
		if bytes.HasPrefix(data, []byte(s.magic)) {
			return "", errors.New(s.problem)
		}
	}
	var err error
	switch {
	case bytes.HasPrefix(data, []byte("\xff\xfe")):
		data, err = fromUTF16(data, binary.LittleEndian)
	case bytes.HasPrefix(data, []byte("\xfe\xff")):
		data, err = fromUTF16(data, binary.BigEndian)
	}
	if err != nil {
		return "", err
	}
	if at := bytes.IndexByte(data, 0); at >= 0 {
		return "", fmt.Errorf("line %d holds a NUL byte: the file is binary, damaged, or UTF-16 without a byte order mark; save it as UTF-8 text", lineAt(data, at))
	}
	if !utf8.Valid(data) {
		data = fromLatin1(data)
	}
	// Files joined with cat have a mark at the start of each part.
	data = replace(data, "\ufeff", "")
	data = replace(replace(data, "\r\n", "\n"), "\r", "\n")
	data = bytes.TrimSuffix(data, []byte("\x1a")) // the end-of-file mark of DOS tools
	if text := bytes.TrimLeft(data, " \t\n"); isMarkup(text) {
		return "", fmt.Errorf("line %d starts an HTML or XML page, probably the error page of a failed download; check the URL and fetch it with curl --fail", lineAt(data, len(data)-len(text)))
	}
	return unsafe.String(unsafe.SliceData(data), len(data)), nil
}

func isMarkup(text []byte) bool {
	if len(text) < 2 || text[0] != '<' {
		return false
	}
	letter := text[1] | 0x20
	return text[1] == '!' || text[1] == '?' || 'a' <= letter && letter <= 'z'
}

func lineAt(data []byte, offset int) int {
	return 1 + bytes.Count(data[:offset], []byte("\n"))
}

// replace is bytes.ReplaceAll without a copy when there is nothing to replace.
func replace(data []byte, old, replacement string) []byte {
	if !bytes.Contains(data, []byte(old)) {
		return data
	}
	return bytes.ReplaceAll(data, []byte(old), []byte(replacement))
}

func fromUTF16(data []byte, order binary.ByteOrder) ([]byte, error) {
	if len(data)%2 != 0 {
		return nil, errors.New("the file is UTF-16 and ends in the middle of a character: it is cut short, or UTF-8 was appended to it; save it again as UTF-8")
	}
	out := make([]byte, 0, len(data)/2)
	for i := 2; i < len(data); i += 2 {
		r := rune(order.Uint16(data[i:]))
		if utf16.IsSurrogate(r) && i+2 < len(data) {
			if pair := utf16.DecodeRune(r, rune(order.Uint16(data[i+2:]))); pair != utf8.RuneError {
				r = pair
				i += 2
			}
		}
		out = utf8.AppendRune(out, r)
	}
	return out, nil
}

func fromLatin1(data []byte) []byte {
	out := make([]byte, 0, len(data)+len(data)/16)
	for len(data) > 0 {
		r, size := utf8.DecodeRune(data)
		if r == utf8.RuneError && size == 1 {
			r = rune(data[0])
			if r == 0x96 { // Windows-1252's en dash, which may join a range
				r = '–'
			}
		}
		out, data = utf8.AppendRune(out, r), data[size:]
	}
	return out
}
