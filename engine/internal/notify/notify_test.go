package notify

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
)

func probe(host, path string) api.Ban {
	start := time.Unix(1_800_000_000, 0)
	return api.Ban{Client: "203.0.113.7", Policy: "trap", Reason: "trap", Everywhere: true, Offence: 2, Start: start, End: start.Add(24 * time.Hour), Host: host, Path: path}
}

func TestWhenASummaryIsDue(t *testing.T) {
	sent := time.Unix(1_800_000_000, 0)
	for _, c := range []struct {
		story             string
		first, last, want time.Duration
	}{
		{"the first ban after a calm", time.Hour, time.Hour, time.Hour + 2*time.Second},
		{"a wave does not delay its first message", time.Hour, time.Hour + time.Second, time.Hour + 2*time.Second},
		{"a ban just after a message", time.Second, time.Second, 10 * time.Second},
		{"the rest of a wave, once it has ended", 0, 30 * time.Second, 35 * time.Second},
		{"a wave that goes on", 0, 59 * time.Second, time.Minute},
	} {
		if got := usualPace.due(sent.Add(c.first), sent.Add(c.last), sent).Sub(sent); got != c.want {
			t.Errorf("%s is due after %s, want %s", c.story, got, c.want)
		}
	}
}

func TestWhatAClientSentIsNoMentionOrLink(t *testing.T) {
	var one summary
	one.add(probe("example.com", "/.env"), time.Now())
	if text := one.message().Text; !strings.HasSuffix(text, "banned `203.0.113.7` for 1d everywhere (offence 2): `trap`, at `example[.]com/.env`") {
		t.Errorf("the text is %q", text)
	}
	live := regexp.MustCompile("[@<>:`\n#~*()|&\\\\]|[^/]\\.[^]]")
	for _, path := range []string{
		"/<!channel>", "/@here @all", "/<https://evil.example|click>", "/[click](https://evil.example)", "/`\n# title", "/ www.evil.example",
		"/~town-square", "/evil。example", "/a@b.example", "/203.0.113.9",
	} {
		if span := inert("evil.example" + path); live.MatchString(span[1 : len(span)-1]) {
			t.Errorf("%q is shown as %s", path, span)
		}
	}
}

func TestAWaveIsOneMessageThatOutlastsAnOutage(t *testing.T) {
	var attempts atomic.Int32
	told, arrived := make(chan struct{}), make(chan message, 10)
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if attempts.Add(1) <= 2 {
			<-told // a slow receiver, which must not hold up Tell
			http.Error(w, "no such hook: "+r.URL.Path, http.StatusBadGateway)
			return
		}
		var m message
		if err := json.NewDecoder(r.Body).Decode(&m); err != nil {
			t.Error(err)
		}
		arrived <- m
	}))
	defer receiver.Close()
	var logged bytes.Buffer
	w, err := New(receiver.URL+"/hooks/SECRET", slog.New(slog.NewTextHandler(&logged, nil)))
	if err != nil {
		t.Fatal(err)
	}
	w.pace = pace{first: time.Millisecond, quiet: time.Millisecond, shortest: 5 * time.Millisecond, longest: 20 * time.Millisecond}
	for range 5000 {
		w.Tell(probe("example.com", "/.env"))
	}
	close(told)
	m := <-arrived
	if m.Count != 5000 || m.Policies["trap"] != 5000 || len(m.Bans) != maxListed || !strings.Contains(m.Text, "and 4990 more") {
		t.Errorf("the message is %+v", m)
	}
	for w.Problem() != "" {
		time.Sleep(time.Millisecond)
	}
	if log := logged.String(); strings.Count(log, "status 502") != 1 || !strings.Contains(log, "again") || strings.Contains(log, "SECRET") {
		t.Errorf("the log is:\n%s", log)
	}
}

func TestErrorsKeepTheURLSecret(t *testing.T) {
	receiver := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	defer receiver.Close()
	w, _ := New(receiver.URL+"/SECRET?token=SECRET", slog.New(slog.DiscardHandler))
	_, noScheme := New("hooks.example/SECRET", nil)
	_, malformed := New("https://SECRET:%zz", nil)
	for _, err := range []error{w.post(message{}), noScheme, malformed} {
		if err == nil || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("the error is %v", err)
		}
	}
}

func TestTheLongestTextFitsDiscordAndCountsWhatItLeavesOut(t *testing.T) {
	long := strings.Repeat("<", 300)
	var s summary
	for i := range 40 {
		ban := probe(long, long)
		ban.Policy = fmt.Sprint(i, long)
		s.add(ban, time.Now())
		text := s.text(long)
		listed := strings.Count(text, "203.0.113.7")
		if len(text) > maxText || listed == 0 || listed < s.count && !strings.Contains(text, fmt.Sprintf("and %d more", s.count-listed)) {
			t.Fatalf("%d bans make %d bytes:\n%s", s.count, len(text), text)
		}
	}
}
