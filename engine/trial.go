package engine

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/control"
	"github.com/caddyguard/caddy-guard/engine/internal/fetch"
	"github.com/caddyguard/caddy-guard/internal/suggest"
)

// NewTrial is [NewRehearsal] for made-up requests, which must get what they would get
// from a server. So log_only refuses nobody. Nothing is fetched: copies has, by URL, what
// stands in for an answer, and the other URLs and DNS names stay empty.
func NewTrial(config Config, expand func(string) (string, error), copies map[string][]byte) (*Rehearsal, error) {
	host := Host{Expand: expand, Offline: true, keepsModes: true, copies: map[string][]byte{}}
	for address, data := range copies {
		host.copies[fetch.Redact(address)] = data
	}
	return newRehearsal(config, host)
}

// Unfetched names, in sentences, the sources of a trial that are empty for want of a copy.
// It fails if a copy stands for no source.
func (r *Rehearsal) Unfetched() (notes []string, err error) {
	var names, missing []string
	for _, file := range r.engine.files.Status(time.Now()) {
		if file.Remote {
			names = append(names, file.Path)
		}
		if file.Missing {
			missing = append(missing, file.Path)
		}
	}
	if len(missing) > 0 {
		notes = []string{"A test fetches nothing, so these count as empty unless --copy <url>=<file> stands in for them: " + strings.Join(missing, ", ")}
	}
	for _, name := range slices.Sorted(maps.Keys(r.engine.host.copies)) {
		if len(names) == 0 {
			return nil, fmt.Errorf("--copy: the config fetches nothing, so %s stands for nothing: remove it", name)
		} else if !slices.Contains(names, name) {
			return nil, fmt.Errorf("--copy: the config does not fetch %s: %s", name, suggest.Fix(name, names))
		}
	}
	return notes, nil
}

// Explain describes a decision that has just been made, with the rule that made it.
func (r *Rehearsal) Explain(ev *Event, d *Decision) api.Verdict {
	v, _ := r.engine.policies[d.Policy.Name()].explain(control.Question{Address: ev.Address(), Peer: cmp.Or(ev.Peer, ev.Client), Request: ev.Attributes, Time: ev.Time})
	v.Note, v.Needs = "", ""
	describeDecision(d, &v)
	return v
}
