package bodyfield

import (
	"slices"
	"strings"
)

var (
	// plainEncodings are the content and transfer encodings that change no byte.
	plainEncodings = []string{"", "identity", "7bit", "8bit", "binary"}
	// asciiCharsets start the names of the charsets that spell ASCII as ASCII.
	asciiCharsets = []string{
		"utf-8", "utf8", "us-ascii", "ascii", "iso-8859-", "iso8859", "latin", "windows-125", "cp125", "koi8",
		"shift_jis", "windows-31j", "euc-", "gb", "big5",
	}
)

// plainText reports whether a body or part with these headers can be searched
// as it is. An upstream that decodes any other finds what we cannot see.
func plainText(contentTypes, encodings []string) bool {
	for _, encoding := range encodings {
		if !slices.Contains(plainEncodings, strings.ToLower(encoding)) {
			return false
		}
	}
	for parameter := range strings.SplitSeq(strings.ToLower(strings.Join(contentTypes, ";")), ";") {
		name, value, _ := strings.Cut(parameter, "=")
		name, value = strings.TrimSpace(name), strings.Trim(value, " \t\"'")
		if strings.HasPrefix(name, "charset*") || name == "charset" && value != "" &&
			!slices.ContainsFunc(asciiCharsets, func(start string) bool { return strings.HasPrefix(value, start) }) {
			return false
		}
	}
	return true
}
