package cli

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf16"
	"unicode/utf8"
)

// safe makes text from a client or a store inert in a terminal. Control
// characters, direction overrides and invalid bytes become visible escapes.
func safe(text string) string {
	var out strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if strconv.IsPrint(r) && (r != utf8.RuneError || size > 1) {
			out.WriteRune(r)
		} else {
			quoted := strconv.Quote(text[:size])
			out.WriteString(quoted[1 : len(quoted)-1])
		}
		text = text[size:]
	}
	return out.String()
}

// safeJSON escapes what JSON allows in a string and a terminal would obey.
func safeJSON(text string) string {
	var out strings.Builder
	for _, r := range text {
		if r == '\n' || strconv.IsPrint(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	return out.String()
}

// table aligns columns. Every cell goes through [safe].
type table struct{ writer *tabwriter.Writer }

func newTable(w io.Writer, headings ...string) table {
	t := table{tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)}
	t.row(headings...)
	return t
}

// row adds a line; an empty cell shows as a dash.
func (t table) row(cells ...string) {
	shown := make([]string, len(cells))
	for i, cell := range cells {
		if shown[i] = safe(cell); cell == "" {
			shown[i] = "-"
		}
	}
	fmt.Fprintln(t.writer, strings.Join(shown, "\t"))
}

func (t table) flush() { _ = t.writer.Flush() } // like Println, it has no one to tell

// showLines prints each text on a line of its own, through [safe].
func showLines(w io.Writer, prefix string, texts []string) {
	for _, text := range texts {
		fmt.Fprintln(w, prefix+safe(text))
	}
}

// brief spells a duration in at most two units: 45s, 14m30s, 3h, 2d4h.
func brief(d time.Duration) string {
	d = max(d, 0).Round(time.Second)
	units := []time.Duration{24 * time.Hour, time.Hour, time.Minute, time.Second}
	for i, unit := range units[:3] {
		if d < unit {
			continue
		}
		text := fmt.Sprintf("%d%c", d/unit, "dhm"[i])
		if rest := d % unit / units[i+1]; rest > 0 {
			text += fmt.Sprintf("%d%c", rest, "hms"[i])
		}
		return text
	}
	return d.String()
}

// counted spells a number with its noun.
func counted[N int | uint64](n N, one, several string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprint(n, " ", several)
}
