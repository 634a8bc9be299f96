// Package textfile turns text files, however an editor or a download saved
// them, into plain UTF-8.
package textfile

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"unicode/utf8"
	"unsafe"

	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/runes"
	"golang.org/x/text/transform"
)

var signatures = []struct{ magic, problem string }{
	{"\xd0\xcf\x11\xe0", "the file is a spreadsheet workbook; export it as CSV"},
	{"\xfd7zXZ\x00", "the file is xz-compressed; unpack it first"},
	{"\x28\xb5\x2f\xfd", "the file is zstd-compressed; unpack it first"},
	{"\xff\xfe\x00\x00", "the file is UTF-32; save it as UTF-8"},
	{"\x00\x00\xfe\xff", "the file is UTF-32; save it as UTF-8"},
	{`{\rtf`, "the file is rich text (RTF); save it as plain text"},
}

var (
	markup        = regexp.MustCompile(`^<[!?a-zA-Z]`)
	apacheSection = regexp.MustCompile(`^<(Require(All|Any|None)>|(Limit|IfModule|Directory|Files|Location)\w* )`)
)

// notUTF8 is the bytes that are part of no UTF-8 character.
var notUTF8 = runes.Predicate(func(r rune) bool { return r == utf8.RuneError })

// Decode returns data as UTF-8 with "\n" line ends and no byte order marks. It
// reads UTF-16 that has a mark, and takes each byte that is not UTF-8 as Windows-1252,
// since a list that is joined from several sources may hold both.
// Binary files and HTML are errors, to which the caller adds the
// file's name.
func Decode(data []byte) (string, error) {
	for _, s := range signatures {
		if bytes.HasPrefix(data, []byte(s.magic)) {
			return "", errors.New(s.problem)
		}
	}
	// These decoders replace what they cannot read, and so do not fail.
	data, _, _ = transform.Bytes(transform.Chain(
		unicode.BOMOverride(transform.Nop),
		runes.If(notUTF8, charmap.Windows1252.NewDecoder(), unicode.UTF8.NewDecoder()),
	), data)
	if at := bytes.IndexByte(data, 0); at >= 0 {
		return "", fmt.Errorf("line %d holds a NUL byte: the file is binary, damaged, or UTF-16 without a byte order mark; save it as UTF-8 text", lineAt(data, at))
	}
	// Files joined with cat have a mark at the start of each part.
	data = replace(data, "\ufeff", "")
	data = replace(replace(data, "\r\n", "\n"), "\r", "\n")
	data = bytes.TrimSuffix(data, []byte("\x1a")) // the end-of-file mark of DOS tools
	if text := bytes.TrimLeft(data, " \t\n"); isMarkup(text) {
		return "", fmt.Errorf("line %d starts an HTML or XML page, probably the error page of a failed download; check the URL", lineAt(data, len(data)-len(text)))
	}
	return unsafe.String(unsafe.SliceData(data), len(data)), nil
}

func isMarkup(text []byte) bool { return markup.Match(text) && !apacheSection.Match(text) }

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
