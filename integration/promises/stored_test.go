package promises

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
	"github.com/caddyguard/caddy-guard/internal/challengetest"
	"github.com/caddyguard/caddy-guard/internal/redistest"
)

// stored is what a release left in Redis, in Caddy's storage and in a browser.
type stored struct {
	Config string    `json:"config"`
	Time   time.Time `json:"time"`
	// Document is the file of overrides, and Files has the others under guard/.
	Document string            `json:"document"`
	Files    map[string][]byte `json:"files,omitempty"`
	Keys     []storedKey       `json:"keys"`
	Pass     string            `json:"pass,omitempty"`
	// These are what the admin API listed. Usage is in the keys, and SavedUsage in the files.
	Overrides  string `json:"overrides"`
	Bans       string `json:"bans,omitempty"`
	Usage      string `json:"usage,omitempty"`
	SavedUsage string `json:"saved_usage,omitempty"`
	// Counts follow from the keys, Saved from the files, Banned from the bans of
	// either, and Overridden from the overrides.
	Counts     []step `json:"counts"`
	Saved      []step `json:"saved,omitempty"`
	Banned     []step `json:"banned,omitempty"`
	Overridden []step `json:"overridden"`
}

// step is one client's requests, and for each "ok" or the reason of its refusal.
type step struct {
	Path    string `json:"path"`
	Client  string `json:"client"`
	Token   string `json:"token,omitempty"`
	Answers string `json:"answers"`
}

const (
	guardFolder  = "data/caddy/guard"
	documentFile = guardFolder + "/overrides.json"
)

func TestReleasedDataIsReadWhole(t *testing.T) {
	eachRelease(t, "stored.json", func(t *testing.T, released stored) {
		released.Config = upgraded(released.Config)
		t.Run("from Redis", func(t *testing.T) {
			t.Parallel()
			avoidMidnight()
			redis := redistest.Start(t, redistest.Options{})
			c, _ := released.start(t, ct.New(t), redis, "")
			// The keys come last, because a slot's lease lapses within seconds.
			age := time.Since(released.Time).Truncate(time.Second)
			for _, key := range released.Keys {
				key.restore(t, redis, age)
			}
			released.wantBans(t, c, age)
			wantStoreBans(t, c, "?client=192.0.2.2")
			take(t, c, released.Counts)
			wantUsage(t, c, billed, released.Usage)
			wantStoreBans(t, c, "")
			released.wantOverrides(t, c, age)
		})
		t.Run("overrides from Caddy's storage", func(t *testing.T) {
			t.Parallel()
			age := time.Since(released.Time).Truncate(time.Second)
			c := ct.New(t).WriteFile(documentFile, shiftTimes(released.Document, age))
			released.start(t, c, redistest.Start(t, redistest.Options{}), "")
			released.wantOverrides(t, c, age)
		})
		if released.Files == nil {
			return
		}
		t.Run("all else from Caddy's storage", func(t *testing.T) {
			t.Parallel()
			avoidMidnight()
			age, c := time.Since(released.Time).Truncate(time.Second), ct.New(t)
			for name, content := range released.Files {
				c.WriteFile(path.Join(guardFolder, name), shiftFile(t, name, content, released.Time, age))
			}
			// The second start reads whatever the first has migrated the files to.
			released.start(t, c, redistest.Start(t, redistest.Options{}), "")
			c.Shutdown()
			_, publisher := released.start(t, c, redistest.Start(t, redistest.Options{}), "")
			released.wantBans(t, c, age)
			take(t, c, released.Saved)
			wantUsage(t, c, "saved_"+billed, released.SavedUsage)
			released.wantCopies(t, c, publisher, age)
			pass := shiftPass(t, released.Pass, released.Files["challenge.json"], age)
			c.Want(200, "/challenged", append(asVisitor, ct.Header("Cookie", challengetest.Cookie(pass)))...)
			c.Want(403, "/challenged", asVisitor...)
		})
	})
}

// avoidMidnight waits until no day or month can begin during a test.
func avoidMidnight() {
	const before, after = 2 * time.Minute, 30 * time.Second
	soon := time.Now().Add(before)
	time.Sleep(time.Until(soon.Truncate(24 * time.Hour).Add(after)))
}

// publisher serves lists under a name that has no port, since a URL names its
// copy. Caddy reaches it as a proxy.
type publisher struct {
	mu sync.Mutex
	// asked has the path and the If-None-Match of each request.
	asked []string
}

func (p *publisher) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.asked = append(p.asked, r.URL.Path+" "+r.Header.Get("If-None-Match"))
	if r.URL.Path == "/busy" {
		w.Header().Set("Retry-After", "7200")
		w.WriteHeader(http.StatusTooManyRequests)
		return
	}
	w.Header().Set("ETag", `"first"`)
	http.ServeContent(w, r, "", time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC), strings.NewReader("203.0.113.64/26\n"))
}

func (p *publisher) requests() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.asked)
}

func (s stored) start(t *testing.T, c *ct.Caddy, redis *redistest.Server, upstream string) (*ct.Caddy, *publisher) {
	if upstream == "" {
		upstream = c.Address("PORT_UNUSED")
	}
	p := new(publisher)
	proxy := httptest.NewServer(p)
	t.Cleanup(proxy.Close)
	c.Env = []string{"HTTP_PROXY=" + proxy.URL, "NO_PROXY=", "no_proxy="}
	c.Start(strings.NewReplacer("$REDIS", redis.URL(), "$UPSTREAM", upstream).Replace(s.Config))
	awaitStore(t, c)
	return c, p
}

// wantCopies checks that a copy serves, that a Retry-After holds, and that a copy which is not in use stays.
func (s stored) wantCopies(t *testing.T, c *ct.Caddy, p *publisher, age time.Duration) {
	take(t, c, []step{{"/fetched", "203.0.113.70", "", "address_denied"}, {"/fetched", "192.0.2.1", "", "ok"}})
	for name, content := range s.Files {
		if strings.HasPrefix(name, "sources/") && !strings.Contains(string(content), "localhost") &&
			readFile(t, c.Path(path.Join(guardFolder, name))) != shiftTimes(string(content), age) {
			t.Errorf("%s was written again", name)
		}
	}
	postAdmin(t, c, "refresh", `{"policy": "fetched"}`)
	if got := p.requests(); !slices.Equal(got, []string{`/list "first"`}) {
		t.Errorf("the publisher was asked for %q, want only whether the list has changed", got)
	}
}

func (s stored) wantOverrides(t *testing.T, c *ct.Caddy, age time.Duration) {
	wantListed(t, c, "overrides", shiftTimes(s.Overrides, age))
	take(t, c, s.Overridden)
}

func (s stored) wantBans(t *testing.T, c *ct.Caddy, age time.Duration) {
	if s.Bans != "" {
		wantListed(t, c, "bans", shiftTimes(s.Bans, age))
		take(t, c, s.Banned)
	}
}

func wantUsage(t *testing.T, c *ct.Caddy, limiter, released string) {
	if released != "" {
		thisMonth := `"period":"` + time.Now().UTC().Format("2006-01")
		wantListed(t, c, "usage?policy="+limiter, regexp.MustCompile(`"period": ?"[\d-]+`).ReplaceAllString(released, thisMonth))
	}
}

// wantListed checks that a route lists what the release did, with every field that it had.
func wantListed(t *testing.T, c *ct.Caddy, route, released string) {
	list, _, _ := strings.Cut(route, "?")
	itemsIn := func(answer string) (items []object) {
		var fields map[string]json.RawMessage
		must(t, json.Unmarshal([]byte(answer), &fields))
		must(t, json.Unmarshal(fields[list], &items))
		// An operator's ban is checked as an override.
		return slices.DeleteFunc(items, func(item object) bool { return item["override"] != nil })
	}
	want := itemsIn(released)
	var got []object
	ct.Eventually(t, "the "+route+" to be active", func() bool {
		listed := c.Admin("/guard/" + route).Body
		got = itemsIn(listed)
		return len(got) >= len(want) && !strings.Contains(listed, `"pending"`)
	})
	if len(got) > len(want) {
		t.Fatalf("got the %s %v, want %v", route, got, want)
	}
	for i := range want {
		for field, value := range want[i] {
			if field != "left_seconds" && fmt.Sprint(got[i][field]) != fmt.Sprint(value) {
				t.Errorf("%s is %v in %v", field, got[i][field], want[i])
			}
		}
	}
}

// wantStoreBans checks that each ban in a bucket is listed, with about a day to run.
func wantStoreBans(t *testing.T, c *ct.Caddy, query string) {
	t.Helper()
	var list struct {
		Bans []struct {
			Client, Policy string
			End            time.Time
		}
	}
	must(t, json.Unmarshal([]byte(c.Admin("/guard/bans"+query).Body), &list))
	var policies []string
	for _, ban := range list.Bans {
		if ban.Client == "192.0.2.2" && strings.HasPrefix(ban.Policy, "ban") && time.Until(ban.End).Round(time.Hour) == 24*time.Hour {
			policies = append(policies, ban.Policy)
		}
	}
	if slices.Sort(policies); !slices.Equal(policies, []string{"ban", "ban_log", "ban_token", "ban_window"}) {
		t.Errorf("/guard/bans%s lists %+v", query, list.Bans)
	}
}

func (s step) options() []ct.Option {
	options := []ct.Option{ct.From(s.Client), ct.Header("Token", s.Token), ct.Header("Host", "example.com")}
	if s.Token != "" {
		options = append(options, ct.Header("Authorization", "Bearer "+s.Token), ct.Header("Cookie", "session="+s.Token))
	}
	return options
}

func take(t *testing.T, c *ct.Caddy, steps []step) {
	t.Helper()
	for _, step := range steps {
		var got []string
		for range strings.FieldsSeq(step.Answers) {
			got = append(got, c.Get(step.Path, step.options()...).Body)
		}
		if answers := strings.Join(got, " "); answers != step.Answers {
			t.Errorf("%s from %s: got %q, want %q", step.Path, step.Client, answers, step.Answers)
		}
	}
}

func postAdmin(t *testing.T, c *ct.Caddy, route, body string) (answer struct{ ID string }) {
	t.Helper()
	response := c.Admin("/guard/"+route, ct.Post("application/json", body))
	if response.Status != 200 {
		t.Fatalf("%s: %s", route, response.Body)
	}
	must(t, json.Unmarshal([]byte(response.Body), &answer))
	return answer
}
