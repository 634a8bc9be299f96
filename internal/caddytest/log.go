package caddytest

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
)

const logFile = "caddy.log"

// LogLine is one line of Caddy's log. Access logs go there too unless a config
// sends them elsewhere.
type LogLine struct {
	Text   string
	fields map[string]json.RawMessage
}

// Field is a top-level field such as "level" or "msg": a string's value, or
// else its JSON. It is "" if absent.
func (l LogLine) Field(name string) string {
	var text string
	if json.Unmarshal(l.fields[name], &text) == nil {
		return text
	}
	return string(l.fields[name])
}

// LogText is everything that the instance's servers have printed.
func (c *Caddy) LogText() string {
	text, _ := os.ReadFile(c.Path(logFile)) // absent until the first start
	return string(text)
}

// Logs returns the lines that contain all of these texts.
func (c *Caddy) Logs(texts ...string) []LogLine {
	var lines []LogLine
	for text := range strings.Lines(c.LogText()) {
		if slices.ContainsFunc(texts, func(part string) bool { return !strings.Contains(text, part) }) {
			continue
		}
		line := LogLine{Text: text}
		_ = json.Unmarshal([]byte(text), &line.fields) // a line that is not JSON has no fields
		lines = append(lines, line)
	}
	return lines
}

// WantLogs waits for that many lines with all of these texts, and checks that
// there are no more.
func (c *Caddy) WantLogs(want int, texts ...string) []LogLine {
	c.t.Helper()
	var lines []LogLine
	Eventually(c.t, "log lines with "+strings.Join(texts, " and "), func() bool {
		lines = c.Logs(texts...)
		return len(lines) >= want
	})
	if len(lines) > want {
		c.t.Fatalf("%d log lines have %q, want %d", len(lines), texts, want)
	}
	return lines
}

// ExpectError lets error lines that contain this text pass.
func (c *Caddy) ExpectError(text string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.expected = append(c.expected, text)
}

func (c *Caddy) checkLog() {
	for _, line := range c.Logs(`"level":"error"`) {
		if !slices.ContainsFunc(c.expected, func(text string) bool { return strings.Contains(line.Text, text) }) {
			c.t.Errorf("unexpected error in the log: %.2000s", line.Text)
		}
	}
	text := c.LogText()
	if race := strings.Index(text, "WARNING: DATA RACE"); race >= 0 {
		c.t.Errorf("%.6000s", text[race:])
	} else if c.t.Failed() {
		c.t.Logf("the end of Caddy's log:\n%s", text[max(len(text)-2500, 0):])
	}
}
