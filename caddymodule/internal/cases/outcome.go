package cases

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/caddyguard/caddy-guard/engine/api"
)

// Expectation is [Allow], [Challenge], [Drop] or a status.
type Expectation string

// The expectations that are no status.
const (
	Allow     Expectation = "allow"
	Challenge Expectation = "challenge"
	Drop      Expectation = "drop"
)

func (e *Expectation) parse(text string) error {
	*e = Expectation(strings.ToLower(text))
	if status, err := strconv.Atoi(text); err == nil && status >= 100 && status <= 599 && len(text) == 3 || *e == Allow || *e == Challenge || *e == Drop {
		return nil
	}
	return fmt.Errorf("%.40q is nothing that a request can get: write allow, challenge, drop, or a status such as 403 or 429", text)
}

// Outcome is what a request got.
type Outcome struct {
	// Status is zero for a request that was dropped.
	Status int
	// Refused is set if a policy turned the request away, and Challenged if a pass would lift that.
	Refused, Challenged bool
}

// Meets reports whether the outcome is as expected.
func (o Outcome) Meets(e Expectation) bool {
	switch e {
	case Allow:
		return !o.Refused
	case Challenge:
		return o.Challenged
	case Drop:
		return o.Status == 0
	}
	// A challenge has a status too, but a case that expects a refusal must not pass on one that any browser gets past.
	return !o.Challenged && string(e) == strconv.Itoa(o.Status)
}

func (o Outcome) String() string {
	switch {
	case o.Status == 0:
		return string(Drop)
	case o.Challenged:
		return string(Challenge)
	case o.Refused:
		return strconv.Itoa(o.Status)
	}
	return fmt.Sprintf("%s (%d)", Allow, o.Status)
}

// Report is the result of running some cases.
type Report struct {
	Cases    int       `json:"cases"`
	Failures []Failure `json:"failures"`
	// Notes say what the run had to do without.
	Notes []string `json:"notes,omitempty"`
}

// Failure is a case whose last request got something else, or could not be judged.
type Failure struct {
	Name string `json:"name"`
	// Line is that of the case in its file.
	Line     int         `json:"line"`
	Request  string      `json:"request"`
	Expected Expectation `json:"expected"`
	// Got is empty if Problem says why the case could not be judged.
	Got     string `json:"got,omitempty"`
	Problem string `json:"problem,omitempty"`
	// FirstRefused counts from 1 among the case's requests. It is zero if none was refused.
	FirstRefused int `json:"first_refused,omitempty"`
	// Policies has the one that refused, or else all that were asked.
	Policies []api.Verdict `json:"policies"`
}
