package integration

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/caddyguard/caddy-guard/engine/api"
	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

// overridesFile is where an instance's default storage keeps the overrides.
const overridesFile = "data/caddy/guard/overrides.json"

// operator is the person at the terminal of one instance.
type operator struct {
	*ct.Caddy
	t *testing.T
}

func operate(t *testing.T, config string) operator {
	t.Helper()
	return operator{ct.Start(t, config), t}
}

// run runs `caddy guard <command>`, and checks that it succeeds and prints the texts.
func (o operator) run(command string, texts ...string) string {
	o.t.Helper()
	stdout, stderr, err := o.Run(append([]string{"guard"}, strings.Fields(command)...)...)
	if err != nil {
		o.t.Fatalf("caddy guard %s: %v\n%s", command, err, stderr)
	}
	o.t.Logf("$ caddy guard %s\n%s", command, stdout)
	o.wantTexts(stdout, texts...)
	return stdout
}

// fails is run for a command that must exit non-zero with these texts on stderr.
func (o operator) fails(command string, texts ...string) {
	o.t.Helper()
	o.ExpectError("request error")
	stdout, stderr, err := o.Run(append([]string{"guard"}, strings.Fields(command)...)...)
	if err == nil || stdout != "" {
		o.t.Errorf("caddy guard %s: error %v and output %q; want a failure and no output", command, err, stdout)
	}
	o.wantTexts(stderr, texts...)
}

// wantTexts ignores the padding between a table's columns.
func (o operator) wantTexts(output string, texts ...string) {
	o.t.Helper()
	for _, text := range texts {
		if !strings.Contains(strings.Join(strings.Fields(output), " "), text) {
			o.t.Errorf("the output lacks %q:\n%s", text, output)
		}
	}
}

// askGuard calls a route that must succeed.
func askGuard[Out any](o operator, path string, options ...ct.Option) (out Out) {
	o.t.Helper()
	response := o.Admin("/guard/"+path, options...)
	if err := json.Unmarshal([]byte(response.Body), &out); err != nil || response.Status != 200 {
		o.t.Fatalf("/guard/%s: status %d, %v: %s", path, response.Status, err, response.Body)
	}
	return out
}

func jsonBody(body string) ct.Option { return ct.Post("application/json", body) }

func (o operator) override(verb, body string) api.OverrideStatus {
	o.t.Helper()
	return askGuard[api.OverrideStatus](o, verb, jsonBody(body))
}

func (o operator) remove(id string) api.OverrideStatus {
	o.t.Helper()
	return askGuard[api.OverrideStatus](o, "overrides/"+id, ct.Method("DELETE"))
}

func (o operator) overrides() []api.OverrideStatus {
	o.t.Helper()
	return askGuard[api.OverrideList](o, "overrides").Overrides
}

func (o operator) policy(name string) api.PolicyStatus {
	o.t.Helper()
	return askGuard[api.Status](o, "status?policy="+name).Policies[0]
}

func (o operator) wantCondition(name string, want api.Condition, texts ...string) {
	o.t.Helper()
	got := o.policy(name)
	if got.Condition != want {
		o.t.Errorf("%s is %s (%s), want %s", name, got.Condition, got.Message, want)
	}
	o.wantTexts(got.Message, texts...)
}

func (o operator) awaitCondition(name string, want api.Condition) {
	o.t.Helper()
	ct.Eventually(o.t, name+" to be "+string(want), func() bool { return o.policy(name).Condition == want })
}

func (o operator) awaitStatus(status int, options ...ct.Option) {
	o.t.Helper()
	ct.Eventually(o.t, "a response's status to change", func() bool { return o.Get("/", options...).Status == status })
}

// wantFirstAnswer asks again if a closing server drops the connection, as one
// may just after a reload.
func (o operator) wantFirstAnswer(status int, options ...ct.Option) {
	o.t.Helper()
	ct.Eventually(o.t, "an answer", func() bool {
		response, err := o.Try("/", options...)
		if err == nil && response.Status != status {
			o.t.Errorf("the first answer has status %d, want %d", response.Status, status)
		}
		return err == nil
	})
}

// stored is the overrides file, or "" if there is none.
func (o operator) stored() string {
	text, _ := os.ReadFile(o.Path(overridesFile))
	return string(text)
}
