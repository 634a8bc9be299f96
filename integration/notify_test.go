package integration

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"text/template"
	"time"
	"unicode/utf16"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

// chatService turns a post into the text that people see, by the service's documented rules.
type chatService func(r *http.Request, body []byte) (shown string, err error)

func slackShows(_ *http.Request, body []byte) (string, error) {
	var message struct{ Text string }
	if json.Unmarshal(body, &message) != nil || message.Text == "" {
		return "", errors.New("no_text")
	}
	return message.Text, nil
}

func discordShows(r *http.Request, body []byte) (string, error) {
	var message struct{ Content string }
	switch {
	case r.Header.Get("Content-Type") != "application/json" || json.Unmarshal(body, &message) != nil || message.Content == "":
		return "", errors.New("cannot send an empty message")
	case len(utf16.Encode([]rune(message.Content))) > 2000:
		return "", errors.New("content must be 2000 or fewer in length")
	}
	return message.Content, nil
}

// ntfyShows takes an option from a header first, and else from the query.
func ntfyShows(r *http.Request, body []byte) (string, error) {
	if cmp.Or(r.Header.Get("X-Template"), r.URL.Query().Get("tpl")) != "yes" {
		return string(body), nil
	}
	var fields map[string]any
	if len(body) > 32<<10 || json.Unmarshal(body, &fields) != nil {
		return "", errors.New("the JSON body is invalid or too large")
	}
	parsed, err := template.New("").Parse(cmp.Or(r.Header.Get("X-Message"), r.URL.Query().Get("m")))
	if err != nil {
		return "", err
	}
	var shown strings.Builder
	if parsed.Execute(&shown, fields) != nil || shown.Len() > 4096 {
		return "", errors.New("the template fails, or its message is too large")
	}
	return shown.String(), nil
}

// serve returns the service's URL, and what it shows for each post or why it refuses it.
func (service chatService) serve(t *testing.T) (url string, shown <-chan string) {
	texts := make(chan string, 10)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		text, err := service(r, body)
		if err != nil {
			text = "refused: " + err.Error()
			w.WriteHeader(http.StatusBadRequest)
		}
		texts <- text
	}))
	t.Cleanup(server.Close)
	return server.URL, texts
}

func TestChatServicesShowTheSentence(t *testing.T) {
	t.Parallel()
	receivers := []struct {
		name, path, want string
		service          chatService
		shown            <-chan string
	}{
		{name: "Slack", path: "/services/T/B/secret", want: "caddy-guard on ", service: slackShows},
		{name: "Discord", path: "/api/webhooks/1/secret", want: "caddy-guard on ", service: discordShows},
		{name: "ntfy", path: "/bans", want: "caddy-guard on ", service: ntfyShows},
		{name: "ntfy with the operator's template", path: "/bans?tpl=yes&m=Event+%7B%7B.event%7D%7D", want: "Event guard_ban", service: ntfyShows},
	}
	var definitions string
	for i := range receivers {
		var url string
		url, receivers[i].shown = receivers[i].service.serve(t)
		definitions += "notify " + url + receivers[i].path + "\n"
	}
	c := ct.Start(t, ct.Site(definitions, "rate_limit 0/s {\nban 1h\n}"))
	// Each of these paths takes three times its length in the sentence, and six times in the JSON.
	for n := range 12 {
		c.Get("/@everyone"+strings.Repeat("%3C", 200), ct.From(fmt.Sprint("203.0.113.", n+1)))
	}
	for _, receiver := range receivers {
		select {
		case text := <-receiver.shown:
			if !strings.HasPrefix(text, receiver.want) || strings.Contains(text, "@") || strings.Contains(text, "%3Arate_limit") {
				t.Errorf("%s shows %.300q", receiver.name, text)
			}
		case <-time.After(ct.Patience):
			t.Fatalf("%s got no message", receiver.name)
		}
	}
}
