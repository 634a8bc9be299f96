package engine

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/control"
	"github.com/caddyguard/caddy-guard/engine/internal/feed"
)

// The options of anything that reads files, and of anything that takes a URL or follows a DNS name.
type (
	Watch = feed.Watch
	Fetch = feed.Fetch
)

// AwaitLists ends the wait for downloads that [Placement.AwaitsLater] has put off.
func (e *Engine) AwaitLists() error { return e.files.Await() }

// sources names the files and URLs that the policy judges by, and those of them that have no data yet.
func (p *Policy) sources() (all, missing []string) {
	if p.addresses != nil {
		return p.addresses.list.Sources()
	}
	if p.crawlers != nil {
		return p.crawlers.Sources()
	}
	if p.places != nil {
		return p.places.locators.Sources()
	}
	return nil, nil
}

// sourceTrouble says what the policy does without its data, or without the latest.
func (p *Policy) sourceTrouble() control.Trouble {
	all, missing := p.sources()
	if cause := p.missingSource(missing); cause != "" {
		return control.Trouble{Condition: api.ConditionSourceMissing, Message: cause}
	}
	if cause := p.engine.files.Held(all); cause != "" {
		return control.Trouble{Condition: api.ConditionSourceHeld, Message: cause}
	}
	return control.Trouble{}
}

func (p *Policy) missingSource(missing []string) string {
	meanwhile := "its entries match no one"
	if p.crawlers != nil {
		meanwhile = "it verifies, refutes and adds no crawler"
		if len(missing) == 0 {
			return p.crawlers.Outage()
		}
	}
	if p.places != nil {
		meanwhile = "it places no one"
		if len(missing) == 0 {
			return p.places.locators.Unserved()
		}
	}
	if len(missing) == 0 {
		return ""
	}
	return fmt.Sprintf("There is no data from %s yet, so %s. It is retried; `caddy guard refresh` tries now and gives the cause.",
		strings.Join(missing, " and "), meanwhile)
}

// Refresh fetches now the URLs and DNS names of one policy or locator, or of all.
func (e *Engine) Refresh(r api.RefreshRequest) (api.RefreshResult, error) {
	var names []string
	if r.Policy != "" {
		policies, named := e.Policies(), e.currentLocators()[r.Policy]
		if i := slices.IndexFunc(policies, func(p *Policy) bool { return p.Name() == r.Policy }); i >= 0 {
			names, _ = policies[i].sources()
		} else if named != nil {
			names, _ = named.Sources()
		} else if _, err := e.control.Status(r.Policy, ""); err != nil { // for its advice on the name
			return api.RefreshResult{}, err
		}
		names = append(names, "") // never nil, which means all
	}
	return control.Refreshed(e.files.Renew(context.Background(), names, r.Accept)), nil
}
