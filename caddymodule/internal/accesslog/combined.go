package accesslog

import (
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"time"
)

// parseCombined reads a line of the common or the combined format. A virtual
// host may come first, and whatever follows the user agent is ignored:
//
//	[host[:port]] client ident user [time] "request" status size ["referer" "agent"]
func parseCombined(line string) (*Record, error) {
	head, rest, _ := strings.Cut(line, `] "`)
	open := strings.LastIndexByte(head, '[')
	if rest == "" || open < 0 || strings.Contains(head, `{"`) {
		return nil, errUnknownFormat
	}
	fields := strings.Fields(head[:open])
	if len(fields) < 3 {
		return nil, errUnknownFormat
	}
	record := &Record{size: len(line)}
	if len(fields) > 3 && isAddress(fields[1]) {
		record.Host, record.HasHost, fields = fields[0], true, fields[1:]
	}
	if !isAddress(fields[0]) {
		return nil, fmt.Errorf("its client %.40q is not an address: log addresses, not names", fields[0])
	}
	record.Client, record.Peer = fields[0], fields[0]
	if fields[2] != "-" {
		record.User = fields[2]
	}
	if err := record.readTime(head[open+1:]); err != nil {
		return nil, err
	}

	requestLine, rest, closed := cutQuoted(rest)
	status, rest, _ := strings.Cut(strings.TrimLeft(rest, " "), " ")
	var err error
	if record.Status, err = strconv.Atoi(status); err != nil || !closed || len(status) != 3 {
		return nil, errors.New("it is cut off before its status")
	}
	record.Method, record.URI, _ = strings.Cut(requestLine, " ")
	space := strings.LastIndexByte(record.URI, ' ')
	if space <= 0 || !strings.HasPrefix(record.URI[space:], " HTTP/") {
		return nil, errOther // not HTTP, so no policy would have seen it
	}
	record.URI, record.Proto = record.URI[:space], record.URI[space+1:]
	record.MayHaveBody = methodHasBody(record.Method)

	if _, rest, record.hasAgent = strings.Cut(rest, ` "`); record.hasAgent {
		record.referer, rest, _ = cutQuoted(rest)
		_, rest, _ = strings.Cut(rest, `"`)
		if record.userAgent, _, closed = cutQuoted(rest); !closed {
			return nil, errors.New("it is cut off in its referer or user agent")
		}
	}
	return record, nil
}

func isAddress(text string) bool {
	if text == "-" {
		return false // the usual second field, spared the cost of an error
	}
	_, err := netip.ParseAddr(text)
	return err == nil
}

func (r *Record) readTime(text string) error {
	at, err := time.Parse(commonLogLayout, text)
	if err != nil {
		if at, err = time.Parse(time.RFC3339, text); err != nil {
			return fmt.Errorf("its time %.40q is not like 10/Oct/2025:13:55:36 +0000", text)
		}
	}
	r.logged, err = plausible(at, text)
	r.Start, r.wholeSecond = r.logged, at.Nanosecond() == 0
	return err
}

// cutQuoted reads up to a closing quote. It undoes the escapes of Apache (\")
// and nginx (\x22), and gives "" for the dash that stands for no value.
func cutQuoted(text string) (value, rest string, closed bool) {
	var unescaped []byte
	for {
		i := strings.IndexAny(text, `"\`)
		if i < 0 {
			return "", "", false
		}
		if text[i] == '"' {
			if value = text[:i]; unescaped != nil {
				value = string(unescaped) + value
			}
			if value == "-" {
				value = ""
			}
			return value, text[i+1:], true
		}
		char, _, tail, err := strconv.UnquoteChar(text[i:], '"')
		if err != nil || char > 0xff {
			char, tail = '\\', text[i+1:]
		}
		unescaped, text = append(append(unescaped, text[:i]...), byte(char)), tail
	}
}
