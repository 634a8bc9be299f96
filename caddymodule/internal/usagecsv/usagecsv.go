// Package usagecsv writes usage for a spreadsheet, the same for the admin API and the command line.
package usagecsv

import (
	"encoding/csv"
	"io"
	"strconv"
	"strings"
	"unicode"

	"github.com/caddyguard/caddy-guard/engine/api"
)

// Write adds a page of rows, after the headings if it is the first.
func Write(w io.Writer, rows []api.Usage, first bool) error {
	out := csv.NewWriter(w)
	// Error returns what any Write has met.
	if first {
		_ = out.Write([]string{"label", "key", "period", "used", "limit", "granted", "plan", "rate"})
	}
	for _, u := range rows {
		_ = out.Write([]string{asText(u.Label), u.Key, u.Period, strconv.FormatInt(u.Used, 10), Limit(u), strconv.FormatInt(u.Granted, 10), asText(u.Plan), u.Rate})
	}
	out.Flush()
	return out.Error()
}

// Limit is a number, "unlimited", or empty for a rate that is per another time than the period.
func Limit(u api.Usage) string {
	if u.Limit != nil {
		return strconv.FormatInt(*u.Limit, 10)
	} else if u.Rate == api.Unlimited {
		return api.Unlimited
	}
	return ""
}

// asText puts an apostrophe before what a spreadsheet would take for a formula. That
// includes one after a semicolon, at which many locales begin a new cell.
func asText(text string) string {
	var out strings.Builder
	startsCell := true
	for _, c := range text {
		if !unicode.IsPrint(c) {
			c = '?'
		}
		if startsCell && strings.ContainsRune("=+-@＝＋－＠", c) {
			out.WriteByte('\'')
		}
		out.WriteRune(c)
		startsCell = c == ';' || startsCell && (c == ' ' || c == '"')
	}
	return out.String()
}
