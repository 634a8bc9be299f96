package promises

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/caddyguard/caddy-guard/engine/api"
	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

// This is about today's examples. It is here because the sandbox can run any of them.
func TestExplainAgreesWithRealRequestsOverTheExamples(t *testing.T) {
	if testing.Short() {
		t.Skip("it loads every example")
	}
	box := newSandbox(t)
	results := map[string]int{}
	for _, config := range examples(t) {
		if config.Caddyfile != "" {
			config.JSON = adapt(t, config)
		}
		sites, _ := box.load(t, config, config.JSON)
		for _, port := range sites {
			for _, host := range matched(config.JSON, "host", "localhost") {
				for _, path := range append(matched(config.JSON, "paths?", "/"), "/") {
					// The repeats run into the limits on logins.
					for _, client := range append(clients, clients[1], clients[1], clients[1], clients[1], clients[1]) {
						results[box.compare(t, config.Name, port, host, "/"+strings.TrimPrefix(path, "/"), client)]++
					}
				}
			}
		}
	}
	if results["refused"] < 50 || results["passes"] < 50 || results["unknown"] > results["passes"]/4 {
		t.Errorf("too few requests were judged for the test to mean much: %v", results)
	}
}

// compare explains a request and then sends it. It returns what explain said.
func (s *sandbox) compare(t *testing.T, name string, port int, host, path, client string) string {
	question := api.ExplainRequest{
		Address: client, Peer: "127.0.0.1", URL: fmt.Sprintf("http://%s:%d%s", host, port, path), Method: http.MethodPost,
		Headers: map[string]string{
			"User-Agent": "Mozilla/5.0", "Authorization": "Bearer " + client, "X-Plan": "free", "CF-Connecting-IP": client, "CF-IPCountry": "US",
			"CloudFront-Viewer-Country": "US",
		},
		Attributes: map[string]string{"form:username": client, "json:username": ""},
	}
	body, _ := json.Marshal(question)
	var explained api.Explanation
	must(t, json.Unmarshal([]byte(s.Admin("/guard/explain", ct.Post("application/json", string(body))).Body), &explained))

	options := []ct.Option{ct.From(client), ct.Header("Host", fmt.Sprintf("%s:%d", host, port)), ct.Post("application/x-www-form-urlencoded", "username="+client)}
	for name, value := range question.Headers {
		options = append(options, ct.Header(name, value))
	}
	// Every refusal is no-store, and nothing else in the sandbox is.
	response, err := s.Try(fmt.Sprintf("http://127.0.0.1:%d%s", port, path), options...)
	refused := err != nil || response.Header.Get("Cache-Control") == "no-store" && response.Status >= 400
	if want := map[bool]string{true: "refused", false: "passes"}[refused]; explained.Result != want && explained.Result != "unknown" {
		t.Errorf("%s: %s from %s got %d (%v), but explain says %+v", name, question.URL, client, response.Status, err, explained)
	}
	return explained.Result
}
