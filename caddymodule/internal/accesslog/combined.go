package accesslog

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// parseCombined reads a line of the common or the combined format. A virtual
// host may come first, and a log collector's prefix and whatever follows the
// user agent are ignored:
//
//	[host[:port]] client ident user [time] "request" status size ["referer" "agent"]
func parseCombined(line string) (*Record, error) {
	head, rest, _ := strings.Cut(line, `] "`)
	open := strings.LastIndexByte(head, '[')
	if rest == "" || open < 0 || strings.Contains(head, `{"`) {
		return nil, errUnknownFormat
	}
	record := &Record{size: len(line)}
	clientErr, timeErr := record.readClient(head[:open]), record.readTime(head[open+1:])
	if clientErr != nil && timeErr != nil {
		return nil, errUnknownFormat // advice on either field would mislead
	}
	if err := cmp.Or(clientErr, timeErr); err != nil {
		return nil, err
	}

	requestLine, rest, closed := cutQuoted(rest)
	status, rest, _ := strings.Cut(strings.TrimLeft(rest, " "), " ")
	var err error
	// Traefik has no status for a request that no router took, or whose client left.
	unanswered := status == "-" || status == "0"
	if record.Status, err = strconv.Atoi(status); !closed || !unanswered && (err != nil || len(status) != 3) {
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
			return nil, errCutInAgent
		}
	}
	return record, nil
}

// collectorPrefix matches what is put before a line by Compose, kubectl, a
// container runtime, syslog and the journal.
var collectorPrefix = regexp.MustCompile(`^(?:` +
	`[\w.-]+ +\| ` +
	`|\[pod/\S+\] ` +
	`|(?:\d{4}-\d\d-\d\dT\S+|[A-Z][a-z]{2} +\d\d? \d\d:\d\d:\d\d) (?:std(?:out|err) [FP] |\S+ [\w./-]+(?:\[\d+\])?: )?` +
	`)+`)

var errCutInAgent = errors.New("it is cut off in its referer or user agent")

var errSeveralAddresses = errors.New("it starts with several addresses, as X-Forwarded-For does, and a client can write any but the last: " +
	"log the one address that the server resolved, such as nginx's $remote_addr with real_ip")

// readClient reads what stands before the time. It goes from the left, because
// the user's name is the client's own text and may hold spaces and addresses.
func (r *Record) readClient(head string) error {
	if first, _, _ := strings.Cut(head, " "); !isAddress(first) {
		head = head[len(collectorPrefix.FindString(head)):]
	}
	fields := strings.Fields(head)
	if len(fields) < 3 {
		return errUnknownFormat
	}
	if len(fields) > 3 && isAddress(fields[1]) && (isAddress(fields[0]) || strings.HasSuffix(fields[0], ",")) ||
		isAddressList(fields[0]) || isAddressList(fields[1]) {
		return errSeveralAddresses
	}
	if len(fields) > 3 && isAddress(fields[1]) {
		// Apache and nginx write these for a request without a host.
		if fields[0] != "-" && fields[0] != "_" {
			r.Host, r.HasHost = fields[0], true
		}
		fields = fields[1:]
	}
	if !isAddress(fields[0]) {
		return fmt.Errorf("its client %.40q is not an address: log addresses, not names", fields[0])
	}
	r.Client, r.Peer = fields[0], fields[0]
	if fields[2] != "-" {
		r.User = fields[2]
	}
	return nil
}

func isAddressList(field string) bool {
	return strings.Contains(field, ",") && slices.ContainsFunc(strings.Split(strings.Trim(field, `"`), ","), isAddress)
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
