package cases

import (
	"net/http"
	"strings"
	"testing"
	"time"
)

const valid = "- name: a call\n  client: 203.0.113.8\n  url: https://ann:secret@example.com/api?a=1\n  expect: 429\n"

func TestACaseIsReadWhole(t *testing.T) {
	text := "\ufeff# ours\n" + valid + "  repeat: 4\n  status: 401\n  after: 2d\n  body: '{\"user\": \"ann\"}'\n  peer: ::ffff:10.0.0.1\n" +
		"  headers:\n    x-count: 007\n    Cookie: [a=1, b=2]\n---\n" + valid
	all, err := Read("cases.yaml", []byte(strings.ReplaceAll(text, "\n", "\r\n")))
	if err != nil || len(all) != 2 {
		t.Fatalf("%v: %+v", err, all)
	}
	c, r := all[0], all[0].Request
	if c.Line != 2 || c.Repeat != 4 || c.Status != 401 || c.After != 48*time.Hour || c.Expect != "429" || c.URL != "https://example.com/api?a=1" ||
		r.Method != http.MethodPost || r.Peer != "10.0.0.1" || r.Header.Get("X-Count") != "007" || len(r.Header["Cookie"]) != 2 || r.Header.Get("Content-Type") != "application/json" {
		t.Errorf("%+v", c)
	}
	if plain := all[1]; plain.Repeat != 1 || plain.Request.Method != http.MethodGet || len(plain.Request.Header) != 0 {
		t.Errorf("%+v", plain)
	}
}

func TestMistakesNameTheLineAndTheFix(t *testing.T) {
	for text, want := range map[string]string{
		"":                                          "cases.yaml: it has no cases",
		"[]":                                        "cases.yaml: it has no cases",
		"name: a call":                              ":1: the file is not a list",
		"- a call":                                  ":1: a case is not a set of fields",
		"- name: a call":                            ":1: the case has no client",
		valid + "  repeats: 4":                      `:5: a case has no field "repeats": did you mean "repeat"?`,
		valid + "  expect: 403":                     ":5: bad YAML: mapping key \"expect\" already defined",
		valid + "\trepeat: 4":                       "bad YAML",
		valid + "  repeat: 0":                       ":5: repeat: \"0\" is not a whole number from 1",
		valid + "  repeat:":                         ":5: repeat: it has no value",
		valid + "  status: 4xx":                     ":5: status: ",
		valid + "  after: 30":                       ":5: after: \"30\" is not a duration",
		valid + "  after: -1s":                      "is not a duration",
		valid + "  after: 40000d":                   "more than 100 years",
		valid + "  method: GET /":                   "is not a method",
		valid + "  body: {\"a\": 1}":                "put it in single quotes",
		valid + "  headers: [X-Key]":                ":5: headers: it is not a set",
		valid + "  headers: {Host: a}":              "the host comes from the URL",
		valid + "  peer: 10.0.0.0/8":                ":5: peer: \"10.0.0.0/8\" is not an address",
		strings.Repeat(valid, 60_000):               "over the limit",
		strings.Replace(valid, "429", "deny", 1):    ":4: expect: \"deny\" is nothing that a request can get",
		strings.Replace(valid, "https:", "ftp:", 1): ":3: url: it is not an HTTP URL",
	} {
		if _, err := Read("cases.yaml", []byte(text)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%.200q: got %v, want %q", text, err, want)
		}
	}
}

func TestAChallengeIsNoRefusalWithItsStatus(t *testing.T) {
	if challenged := (Outcome{Status: 403, Refused: true, Challenged: true}); challenged.Meets("403") || challenged.Meets(Allow) || !challenged.Meets(Challenge) {
		t.Error("a challenge meets the wrong expectations")
	}
}
