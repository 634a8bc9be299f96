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

// parser reads the lines of one log.
type parser struct {
	options *Options
	clock   clock
}

// parse takes a line that is trimmed and not empty.
func (p *parser) parse(line string) (*Record, error) {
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
	return p.parseEntry(prefix, object)
}

var consoleLevels = []string{"DEBUG", "INFO", "WARN", "ERROR", "PANIC", "FATAL"}

// isConsole recognises "<time> TAB <level> TAB ...", with or without colours.
func isConsole(text string) bool {
	_, rest, _ := strings.Cut(text, "\t")
	level, _, found := strings.Cut(rest, "\t")
	return found && slices.ContainsFunc(consoleLevels, func(name string) bool { return strings.Contains(strings.ToUpper(level), name) })
}

func (p *parser) parseEntry(prefix, object string) (*Record, error) {
	record := &Record{size: len(prefix) + len(object), entry: object}
	var stamp, duration, request gjson.Result
	var logger, message, wrapped string
	var isError bool
	var end int
	gjson.Parse(object).ForEach(func(key, value gjson.Result) bool {
		end = value.Index + len(value.Raw)
		switch key.Str {
		case "ts":
			stamp = value
		case "duration":
			duration = value
		case "request":
			request = value
		case "logger":
			logger = value.Str
		case "msg":
			message = value.Str
		case "status":
			record.Status = int(value.Int())
		case "resp_headers":
			record.responseHeaders = value.Raw
		case "user_id":
			record.User = value.Str
		case "bytes_read":
			record.MayHaveBody = value.Num > 0
		case "guard_result":
			record.Refused = value.Str == "blocked" || value.Str == "challenged"
		case "err_id", "err_trace":
			isError = true
		case "log":
			wrapped = value.Str
		default:
			if slices.Contains(p.options.TimeKeys, key.Str) {
				stamp = value
			}
		}
		return true
	})
	// To check every line's JSON would take as long as to read it. Where a line was cut off,
	// or another ran into it, its last value does not end just before its closing brace.
	if (end != len(object)-1 || object[end] != '}' || record.Status == 0) && !gjson.Valid(object) {
		return nil, errBrokenJSON
	}
	// Error logs and the proxy's debug log describe the same requests once more.
	isAccess := strings.Contains(logger, accessLogger) || logger == "" && (message == "" || message == "handled request" || message == "NOP")
	if !request.IsObject() || !isAccess || isError {
		// Docker's json-file driver wraps each line.
		if wrapped = strings.TrimSpace(wrapped); wrapped != "" && !request.Exists() {
			return p.parse(wrapped)
		}
		if !stamp.Exists() && logger == "" && !isConsole(prefix) && !request.IsObject() {
			return nil, errForeignJSON
		}
		return nil, errOther
	}
	if err := record.readRequest(request); err != nil {
		return nil, err
	}

	stampText := cmp.Or(stamp.Str, stamp.Raw)
	if !stamp.Exists() && isConsole(prefix) {
		stampText, _, _ = strings.Cut(prefix, "\t")
		for _, separator := range []string{"| ", ": "} {
			if _, after, found := strings.Cut(stampText, separator); found {
				stampText = after
			}
		}
	}
	var err error
	if record.logged, err = p.clock.parseTime(stampText, p.options); err != nil {
		return nil, err
	}
	took, err := p.clock.parseDuration(cmp.Or(duration.Str, duration.Raw), p.options)
	record.Start, record.wholeSecond = record.logged-int64(took), record.logged%1e9 == 0
	return record, err
}

func (r *Record) readRequest(request gjson.Result) error {
	var hasAddress bool
	request.ForEach(func(key, value gjson.Result) bool {
		switch key.Str {
		case "client_ip":
			r.Client, hasAddress = value.Str, true
		case "remote_ip":
			r.Peer, hasAddress = value.Str, true
		case "remote_port":
			r.PeerPort = value.String()
		case "remote_addr": // before Caddy 2.5
			r.Peer, r.PeerPort, _ = net.SplitHostPort(value.Str)
			hasAddress = true
		case "proto":
			r.Proto = value.Str
		case "method":
			r.Method = value.Str
		case "host":
			r.Host, r.HasHost = value.Str, true
		case "uri":
			r.URI = value.Str
		case "transfer_encoding":
			r.MayHaveBody = true
		case "headers":
			if value.IsObject() {
				r.headers = value.Raw
				// It is the header that policies read most, and here the line is still in the processor's cache.
				r.userAgent = onlyValue(value.Get("User-Agent").Raw)
			}
		case "tls":
			r.TLS, r.ServerName = value.IsObject(), value.Get("server_name").Str
		}
		return true
	})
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
