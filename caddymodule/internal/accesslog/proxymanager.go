package accesslog

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// proxyManagerLine matches both formats of Nginx Proxy Manager. That of a proxy host has
// the cache's and the upstreams' statuses before its own. nginx escapes a client's quotes.
var proxyManagerLine = regexp.MustCompile(`^\[([^\]]+)\] (?:[^"]* )?(\d{3}) - (\S+) https? (\S*) "([^"]*)" \[Client (\S+)\][^"]* "(.*)$`)

// proxyManagerFields is nil for a line in another format.
func proxyManagerFields(line string) []string {
	if line[0] != '[' || !strings.Contains(line, `" [Client `) {
		return nil
	}
	return proxyManagerLine.FindStringSubmatch(line)
}

func parseProxyManager(line string, fields []string) (*Record, error) {
	stamp, status, method, host, uri, client, rest := fields[1], fields[2], fields[3], fields[4], fields[5], fields[6], fields[7]
	if method == "-" {
		return nil, errOther // not HTTP, so no policy would have seen it
	}
	if !isAddress(client) {
		return nil, fmt.Errorf("its client %.40q is not an address: log addresses, not names", client)
	}
	record := &Record{
		Client: client, Peer: client, Method: method, Host: host, HasHost: true, Proto: "HTTP/1.1", MayHaveBody: methodHasBody(method),
		size: len(line), hasAgent: true,
	}
	record.Status, _ = strconv.Atoi(status) // it is three digits
	record.URI, _, _ = cutQuoted(uri + `"`)
	record.userAgent, rest, _ = cutQuoted(rest)
	var closed bool
	if record.referer, _, closed = cutQuoted(strings.TrimPrefix(rest, ` "`)); !closed {
		return nil, errCutInAgent
	}
	return record, record.readTime(stamp)
}
