package engine

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/control"
)

// fixture is an engine as an operator meets it, with a gate for each policy but "spare".
type fixture struct {
	*Engine
	*control.Control
	t     testing.TB
	gates map[string]*Gate
}

func newFixture(t testing.TB, config string, host Host) fixture {
	t.Helper()
	var parsed Config
	if err := json.Unmarshal([]byte(config), &parsed); err != nil {
		t.Fatal(err)
	}
	e, err := New(parsed, host)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(e.Close)
	d := fixture{e, e.Control(), t, map[string]*Gate{}}
	for _, p := range e.Policies() {
		if p.Name() != "spare" {
			d.gates[p.Name()] = &Gate{engine: e, kind: p.Kind()}
			d.gates[p.Name()].add(p)
		}
	}
	return d
}

// visitor has the attributes of a request, by name.
type visitor map[string]string

func (v visitor) Attribute(a *Attribute) (string, error) { return v[a.Name], nil }

// want sends one event for each of the results, which have spaces between.
func (d fixture) want(results, policy, address string, attributes visitor) {
	d.t.Helper()
	var got []string
	for range strings.Fields(results) {
		decisions, _ := d.gates[policy].Decide(&Event{Client: ParseAddress(address), Time: Now(), Attributes: attributes}, nil)
		result := api.VerdictOff
		if len(decisions) > 0 {
			result = decisions[0].Result.String()
		}
		got = append(got, result)
	}
	if !slices.Equal(got, strings.Fields(results)) {
		d.t.Errorf("%s for %s %v: %v, want %s", policy, address, attributes, got, results)
	}
}

func (d fixture) made(o api.OverrideStatus, err error) api.OverrideStatus {
	d.t.Helper()
	if err != nil {
		d.t.Fatal(err)
	}
	return o
}

func (d fixture) reset(r api.ResetRequest) api.ResetResult {
	d.t.Helper()
	result, err := d.Reset(r)
	if err != nil {
		d.t.Fatal(err)
	}
	return result
}

func (d fixture) status(policy string) api.PolicyStatus {
	d.t.Helper()
	status, err := d.Status(policy, "true")
	if err != nil {
		d.t.Fatal(err)
	}
	return status.Policies[0]
}

func (d fixture) verdict(policy string, r api.ExplainRequest) api.Verdict {
	d.t.Helper()
	explanation, err := d.Explain(r)
	if err != nil {
		d.t.Fatal(err)
	}
	return explanation.Policies[slices.IndexFunc(explanation.Policies, func(v api.Verdict) bool { return v.Policy == policy })]
}
