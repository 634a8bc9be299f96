package usage

import (
	"bytes"
	"slices"
	"strings"
)

// lastLines are those by which OpenAI and Anthropic mark the last event. Their
// clients hang up on reading it, and have not cut the answer short.
var lastLines = []string{"data:[DONE]", "event:message_stop", "event:response.completed", "event:response.incomplete", "event:response.failed"}

// failureLines are those by which they mark a stream that has failed on their side.
var failureLines = []string{"event:error", "event:response.failed"}

// events passes the data of server-sent events to a scanner.
type events struct {
	json *scanner
	// line is the start of the current line.
	line    []byte
	afterCR bool
	// isLast marks the current event, and ended is set once that is complete.
	isLast, ended bool
	failed        bool
	count         int64
}

func (e *events) scan(data []byte) {
	for len(data) > 0 {
		end := bytes.IndexAny(data, "\r\n")
		if end < 0 {
			e.continueLine(data)
			return
		}
		if isHalfOfCRLF := end == 0 && e.afterCR && data[0] == '\n'; !isHalfOfCRLF {
			e.continueLine(data[:end])
			e.endLine()
		}
		e.afterCR, data = data[end] == '\r', data[end+1:]
	}
}

func (e *events) continueLine(part []byte) {
	const field, kept = "data:", 32
	before := len(e.line)
	e.afterCR, e.line = false, append(e.line, part[:min(len(part), kept-before)]...)
	if bytes.HasPrefix(e.line, []byte(field)) {
		e.json.scan(part[max(len(field)-before, 0):])
	}
}

func (e *events) endLine() {
	if len(e.line) == 0 {
		e.json.restart()
		e.count++
		e.ended = e.ended || e.isLast
		return
	}
	e.json.endNumber()
	line := strings.Replace(string(e.line), ": ", ":", 1)
	e.isLast, e.failed = e.isLast || slices.Contains(lastLines, line), e.failed || slices.Contains(failureLines, line)
	e.line = e.line[:0]
}
