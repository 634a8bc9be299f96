package geo

import (
	"slices"
	"strings"
)

// lastHeaderLine is how far down a file a header row is looked for.
const lastHeaderLine = 100

// The names that people give the three columns, squeezed, the surest first.
var (
	prefixColumns  = []string{"IPPREFIX", "PREFIX", "CIDR", "SUBNET", "IPRANGE", "IPADDRESS", "IP", "NETWORK", "RANGE", "ADDRESS"}
	countryColumns = []string{"ALPHA2CODE", "ALPHA2", "COUNTRYCODE", "COUNTRYISOCODE", "CC", "COUNTRY"}
	regionColumns  = []string{"REGIONCODE", "REGIONISOCODE", "SUBDIVISIONCODE", "REGION", "SUBDIVISION", "STATE"}
)

// readHeader recognises a spreadsheet's row of column names, and Excel's "sep=;"
// line. It returns the function that splits the lines below.
func readHeader(line string) (split func(line string) cells, ok bool) {
	if strings.EqualFold(splitCells(line).prefix, "sep=") {
		return splitCells, true
	}
	for _, separator := range []byte(",;\t") {
		names := splitQuoted(squeeze(line), separator)
		prefix, country, region := column(names, prefixColumns), column(names, countryColumns), column(names, regionColumns)
		if prefix < 0 || country < 0 {
			continue
		}
		// A third column of some other name is still the region, as in RFC 8805.
		if prefix == 0 && country == 1 && (region == 2 || region < 0 && !slices.Contains(names, "CITY")) {
			return splitCells, true
		}
		return func(line string) cells {
			row := splitQuoted(line, separator)
			return cells{cellAt(row, prefix), cellAt(row, country), cellAt(row, region)}
		}, true
	}
	return nil, false
}

func column(names, wanted []string) int {
	for _, name := range wanted {
		if i := slices.Index(names, name); i >= 0 {
			return i
		}
	}
	return -1
}

func cellAt(row []string, i int) string {
	if i < 0 || i >= len(row) {
		return ""
	}
	return row[i]
}

// splitQuoted returns the first cells of a line, up to a comment. A separator or
// a "#" between quotes is text.
func splitQuoted(line string, separator byte) []string {
	const maxColumns = 64
	var row []string
	start, end, quoted := 0, 0, false
	for ; end < len(line) && len(row) < maxColumns && (quoted || line[end] != '#'); end++ {
		if line[end] == '"' {
			quoted = !quoted
		} else if line[end] == separator && !quoted {
			row, start = append(row, trimCell(line[start:end])), end+1
		}
	}
	return append(row, trimCell(line[start:end]))
}
