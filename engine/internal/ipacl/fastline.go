package ipacl

import "github.com/caddyguard/caddy-guard/engine/internal/iprange"

// commonLine reads the first line of text if it is what nearly all lines of
// large feeds are: an address or a CIDR, perhaps with a count. It returns the
// bytes read, or 0 to leave the line to the general reader.
func commonLine(text string) (r iprange.Range, size int) {
	r, at := iprange.LeadingRange(text)
	if at == 0 {
		return r, 0
	}
	if at < len(text) && (text[at] == '\t' || text[at] == ' ') {
		for at++; at < len(text) && text[at]-'0' <= 9; {
			at++
		}
	}
	if at == len(text) || text[at] != '\n' {
		return r, 0
	}
	return r, at + 1
}
