package accesslog

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

const (
	accessLogger = "http.log.access"
	// maxDepth bounds the recursion that checking a line's JSON can cause.
	maxDepth = 1 << 16
)

var (
	// errOther marks a well-formed line that is not about a served request.
	errOther = errors.New("it is not an access log entry")

	errUnknownFormat = errors.New("it is in neither Caddy's format nor the combined format, which have one entry a line")
	errBrokenJSON    = errors.New("its JSON is cut off or malformed")
	errForeignJSON   = errors.New("its JSON is not Caddy's, and each server lays out its own: replay a log in Caddy's format, or in the combined format")
)

// parser reads lines, each by itself.
type parser struct{ options *Options }

// parse takes a line that is trimmed and not empty. For one of Caddy's it fills in
// when, and leaves the record's time to the log's [clock].
func (p parser) parse(line string, when *times) (*Record, error) {
	if line[0] != '{' {
		if fields := proxyManagerFields(line); fields != nil {
			return parseProxyManager(line, fields)
		}
		if record, err := parseCombined(line); !errors.Is(err, errUnknownFormat) {
			return record, err
		}
	}
	if strings.HasPrefix(line, "[") && (line == "[" || strings.HasPrefix(strings.TrimLeft(line[1:], " "), "{")) {
		return nil, errors.New("it is a JSON array: write one entry a line, as `jq -c '.[]'` does")
	}
	// The console format, a container runtime or a journal writes before the JSON.
	brace := strings.IndexByte(line, '{')
	if brace < 0 || !strings.HasPrefix(strings.TrimLeft(line[brace+1:], " "), `"`) {
		if isConsole(line) {
			return nil, errOther
		}
		return nil, errUnknownFormat
	}
	prefix, object := line[:brace], line[brace:]
	if isConsole(prefix) && !strings.Contains(prefix, accessLogger) {
		return nil, errOther
	}
	if len(object) > maxDepth && strings.Count(object, "[")+strings.Count(object, "{") > maxDepth {
		return nil, errBrokenJSON
	}
	return p.parseEntry(prefix, object, when)
}

var consoleLevels = []string{"DEBUG", "INFO", "WARN", "ERROR", "PANIC", "FATAL"}

// isConsole recognises "<time> TAB <level> TAB ...", with or without colours.
func isConsole(text string) bool {
	_, rest, _ := strings.Cut(text, "\t")
	level, _, found := strings.Cut(rest, "\t")
	return found && slices.ContainsFunc(consoleLevels, func(name string) bool { return strings.Contains(strings.ToUpper(level), name) })
}

func (p parser) parseEntry(prefix, object string, when *times) (*Record, error) {
	record := &Record{size: len(prefix) + len(object), entry: object}
	var stamp, duration token
	var logger, message, wrapped string
	var isError, hasRequest, isRequest, hasAddress bool
	s := scanner{text: object}
	s.enter()
	for key, ok := s.key(); ok; key, ok = s.key() {
		if key == "request" {
			if hasRequest, isRequest = true, s.enter(); isRequest {
				hasAddress = record.readRequest(&s)
			}
			continue
		}
		switch value := s.value(); key {
		case "ts":
			stamp = value
		case "duration":
			duration = value
		case "logger":
			logger = value.string()
		case "msg":
			message = value.string()
		case "status":
			record.Status = value.int()
		case "resp_headers":
			record.responseHeaders = value.raw
		case "user_id":
			record.User = value.string()
		case "bytes_read":
			record.MayHaveBody = record.MayHaveBody || value.int() > 0
		case "guard_result":
			record.Refused = value.string() == "blocked" || value.string() == "challenged"
		case "err_id", "err_trace":
			isError = true
		case "log":
			wrapped = value.string()
		default:
			if slices.Contains(p.options.TimeKeys, key) {
				stamp = value
			}
		}
	}
	// To check all of every line's JSON would take as long as to read it. Where a line was cut
	// off, or another ran into it, the scanner does not end with the line.
	if s.broken || s.at != len(object) || record.Status == 0 && !gjson.Valid(object) {
		return nil, errBrokenJSON
	}
	// Error logs and the proxy's debug log describe the same requests once more.
	isAccess := strings.Contains(logger, accessLogger) || logger == "" && (message == "" || message == "handled request" || message == "NOP")
	if !isRequest || !isAccess || isError {
		// Docker's json-file driver wraps each line.
		if wrapped = strings.TrimSpace(wrapped); wrapped != "" && !hasRequest {
			return p.parse(wrapped, when)
		}
		if stamp.raw == "" && logger == "" && !isConsole(prefix) && !isRequest {
			return nil, errForeignJSON
		}
		return nil, errOther
	}
	if err := record.completeRequest(hasAddress); err != nil {
		return nil, err
	}

	stampText := cmp.Or(stamp.string(), stamp.raw)
	if stamp.raw == "" && isConsole(prefix) {
		stampText, _, _ = strings.Cut(prefix, "\t")
		for _, separator := range []string{"| ", ": "} {
			if _, after, found := strings.Cut(stampText, separator); found {
				stampText = after
			}
		}
	}
	*when = times{stampText, cmp.Or(duration.string(), duration.raw)}
	return record, nil
}

// readRequest reads the members of an object that the scanner has entered.
func (r *Record) readRequest(s *scanner) (hasAddress bool) {
	for key, ok := s.key(); ok; key, ok = s.key() {
		switch key {
		case "client_ip":
			r.Client, hasAddress = s.value().string(), true
		case "remote_ip":
			r.Peer, hasAddress = s.value().string(), true
		case "remote_port":
			port := s.value()
			if r.PeerPort = port.string(); r.PeerPort == "" && port.int() > 0 {
				r.PeerPort = port.raw
			}
		case "remote_addr": // before Caddy 2.5
			r.Peer, r.PeerPort, _ = net.SplitHostPort(s.value().string())
			hasAddress = true
		case "proto":
			r.Proto = s.value().string()
		case "method":
			r.Method = s.value().string()
		case "host":
			r.Host, r.HasHost = s.value().string(), true
		case "uri":
			r.URI = s.value().string()
		case "transfer_encoding":
			s.value()
			r.MayHaveBody = true
		case "headers":
			// User-Agent is the header that policies read most, and here the line is still in the processor's cache.
			if object, agent := s.member("User-Agent"); object != "" {
				r.headers, r.userAgent = object, onlyValue(agent.raw)
			}
		case "tls":
			object, name := s.member("server_name")
			r.TLS, r.ServerName = object != "", name.string()
		default:
			s.value()
		}
	}
	return hasAddress
}

func (r *Record) completeRequest(hasAddress bool) error {
	r.HasConnection = true
	r.MayHaveBody = r.MayHaveBody || methodHasBody(r.Method) && !strings.Contains(r.headers, `"Content-Length":["0"]`)
	r.Client = cmp.Or(r.Client, r.Peer)
	r.Peer = cmp.Or(r.Peer, r.Client)
	if !hasAddress {
		return errors.New("it has no client address: keep request>client_ip in the log's filter")
	}
	// A Unix socket's client has no address, in the log as when it was served.
	if _, err := netip.ParseAddr(r.Client); err != nil && r.Client != "" && r.Client != "@" {
		return fmt.Errorf("its client %.40q is not an address: keep request>client_ip unfiltered in the log", r.Client)
	}
	return nil
}

// onlyValue reads a JSON array of one string without escapes, and gives "" for any other.
func onlyValue(array string) string {
	text, opens := strings.CutPrefix(array, `["`)
	if text, closes := strings.CutSuffix(text, `"]`); opens && closes && !strings.Contains(text, `"`) && !strings.Contains(text, `\`) {
		return text
	}
	return ""
}

func methodHasBody(method string) bool {
	return method != "GET" && method != "HEAD" && method != "OPTIONS"
}
