package control

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/billing"
	"github.com/caddyguard/caddy-guard/engine/internal/clock"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/engine/internal/setting"
)

const usualUsagePerPage = 100

// Account is what a limiter knows of its keys, beside their counts.
type Account struct {
	// CountsAs is the name that its counts are kept under, which may be an earlier one.
	CountsAs string
	// Book is nil for a limiter that keeps neither usage nor labels.
	Book *billing.Kept
	// Periods and Quota are nil unless the limiter is on a calendar.
	Periods *billing.Periods
	// Quota is the rate that a key would get now, before grants, given the terms of its last event.
	Quota func(limit.Key, billing.Terms) limit.Quota
	// Holds reports whether anything is counted for a key.
	Holds func(now int64, k limit.Key) bool
	// InStore is a key's count in the running period. It is nil without a store.
	InStore func(now int64, k limit.Key) int64
}

func (p policy) hasPeriods() bool { return p.Account != nil && p.Account.Periods != nil }

// calendarQuota finds a limiter that has periods.
func (c *Control) calendarQuota(name string) (policy, error) {
	if name == "" {
		return policy{}, setting.Problem("policy", "it is missing: `caddy guard status` lists the names")
	}
	p, err := named(c.policies(), name)
	if err == nil && !p.hasPeriods() {
		err = fmt.Errorf("%s is not a quota on a calendar, so it has no periods: give a limiter a rate such as 1000/month, or `algorithm fixed_window`", p)
	}
	return p, err
}

// Usage lists a page of what each key has used of a calendar quota.
func (c *Control) Usage(r api.UsageRequest) (api.UsageList, error) {
	p, err := c.calendarQuota(r.Policy)
	if err = cmp.Or(err, setting.Between("limit", r.Limit, 1, api.MostUsagePerPage)); err != nil {
		return api.UsageList{}, err
	}
	c.Advance(time.Now())
	out := api.UsageList{Policy: p.Name, Periods: p.Account.Periods.Kept(time.Now().UnixMicro()), Usage: []api.Usage{}}
	var list *billing.List
	var from int
	if r.After != "" {
		list, from, err = resumeUsage(p.Account.Book, r.After)
	} else {
		list, err = p.listUsage(r, &out)
	}
	if err != nil {
		return api.UsageList{}, err
	}
	for _, line := range list.Page(from, cmp.Or(r.Limit, usualUsagePerPage)) {
		out.Usage = append(out.Usage, p.showUsage(&line, line.Period == out.Periods[0], c.InForce().For(p.Name)))
	}
	if out.Total = list.Len(); from+len(out.Usage) < out.Total {
		p.Account.Book.Keep(list, time.Now())
		out.Next = fmt.Sprintf("%s-%d", list.ID, from+len(out.Usage))
	}
	return out, nil
}

func resumeUsage(book *billing.Kept, after string) (*billing.List, int, error) {
	id, digits, _ := strings.Cut(after, "-")
	from, err := strconv.ParseUint(digits, 10, 31)
	list := book.Resume(id)
	if err != nil || list == nil {
		return nil, 0, setting.Problem("after", fmt.Sprintf("it is not the `next` of a page that this node gave in the last %s: start again without it",
			setting.Duration(billing.ListLife)))
	}
	return list, int(from), nil
}

// listUsage takes the snapshot for a first page, and adds its problems and notes to out.
func (p policy) listUsage(r api.UsageRequest, out *api.UsageList) (*billing.List, error) {
	book, filter := p.Account.Book, billing.Filter{Period: r.Period}
	if r.Key != "" {
		shown, err := p.showKey(r.Key)
		if err != nil {
			return nil, err
		}
		filter.Keys = p.keysShownAs(shown)
	}
	if search := strings.ToLower(strings.TrimSpace(r.Search)); search != "" {
		// A customer's id finds its key even where there is no label.
		shown, _ := p.showKey(strings.TrimSpace(r.Search))
		exact := p.keysShownAs(shown)
		mayBeKey := strings.ContainsAny(search, ".:")
		filter.Matches = func(k limit.Key, t billing.Terms) bool {
			return strings.Contains(strings.ToLower(t.Label), search) || strings.EqualFold(t.Plan, search) || slices.Contains(exact, k) ||
				mayBeKey && strings.HasPrefix(p.Keys.Show(k), search)
		}
	}
	out.Problems = book.CatchUp(context.Background())
	list := book.List(filter)
	if r.Period != "" && list.Len() == 0 && !slices.Contains(out.Periods, r.Period) {
		return nil, setting.Problem("period", fmt.Sprintf("%.40q is not one that is kept: use one of %s", r.Period, strings.Join(out.Periods, ", ")))
	}
	if r.Key != "" && list.Len() == 0 {
		out.Notes = p.notesOnUnseen(filter.Keys, r.Key)
	}
	if running := out.Periods[0]; r.Key != "" && p.Account.InStore != nil && cmp.Or(r.Period, running) == running {
		out.Notes = append(out.Notes, p.notesOnUnlisted(filter.Keys, running)...)
	}
	return list, nil
}

// notesOnUnlisted gives a count that a store has from a release which kept no usage.
// The store has only a hash of each key, so such a count can be looked up but not listed.
func (p policy) notesOnUnlisted(keys []limit.Key, period string) []string {
	var counted, listed int64
	for _, k := range keys {
		counted += p.Account.InStore(clock.Now(), k)
	}
	for _, line := range p.Account.Book.List(billing.Filter{Period: period, Keys: keys}).Page(0, len(keys)) {
		listed += line.Used()
	}
	if counted <= listed {
		return nil
	}
	return []string{fmt.Sprintf("the store has counted %d more for this key in %s than is listed: that is from before usage was kept, or from calls that are running", counted-listed, period)}
}

// showUsage gives a running period the rate that the key has now, and an earlier one that of its last event.
func (p policy) showUsage(line *billing.Line, running bool, overrides *InForce) api.Usage {
	u := api.Usage{Label: line.Label, Key: p.Keys.Show(line.Key), Period: line.Period, Used: line.Used(), Plan: line.Plan}
	if line.Key == billing.Others {
		u.Key = api.OtherKeys
		return u
	}
	rate, granted := setting.Rate{Events: line.Events, Window: line.Window}, line.Granted
	if running {
		quota := p.Account.Quota(line.Key, line.Terms)
		rate, granted = setting.Rate{Events: quota.Events, Window: quota.Window}, overrides.Granted(line.Key, quota.Window, clock.Now())
	}
	if rate.Window == 0 {
		u.Rate = api.Unlimited
		return u
	}
	if u.Rate, u.Granted = rate.String(), granted; rate.Window == line.PeriodWindow {
		u.Limit = new(rate.Events + granted)
	}
	return u
}

// keysShownAs reads what showKey gave.
func (p policy) keysShownAs(shown string) []limit.Key {
	keys, _ := key.ParseHashed(shown)
	if k, ok := p.Keys.OfNetwork(parseNetwork(shown)); ok {
		keys = append(keys, k)
	}
	return keys
}

// catchUp is for a command that only words its answer by the book, and so goes on if that is behind.
func (p policy) catchUp() {
	if p.Account != nil && p.Account.Book != nil {
		p.Account.Book.CatchUp(context.Background())
	}
}

// notesOnUnseen says so if the limiter knows none of the keys, since that is usually a typo.
// It does not quote what was given, which may be a secret.
func (p policy) notesOnUnseen(keys []limit.Key, given string) []string {
	a := p.Account
	if a == nil || slices.ContainsFunc(keys, func(k limit.Key) bool {
		if a.Book != nil {
			if _, found := a.Book.Latest(k); found {
				return true
			}
		}
		return a.Holds(clock.Now(), k)
	}) {
		return nil
	}
	since := "in the periods that it keeps"
	if a.Book == nil {
		since = "in its current window"
	}
	notes := []string{fmt.Sprintf("%s has never seen this key %s: check the spelling. It counts by %s", p.Name, since, p.Keys.String())}
	if a.Book != nil {
		alike := a.Book.List(billing.Filter{Matches: func(_ limit.Key, t billing.Terms) bool { return strings.EqualFold(t.Label, given) }})
		for _, line := range alike.Page(0, 1) {
			notes = append(notes, fmt.Sprintf("%q is the label of another key: for that one, give --key %s", line.Label, p.Keys.Show(line.Key)))
		}
	}
	return notes
}

// labeler returns a function that gives the label of a key as it is shown. With no
// policy's name it takes the first label that any has.
func (c *Control) labeler() func(policyName, shown string) string {
	policies := slices.DeleteFunc(c.policies(), func(p policy) bool { return p.Account == nil || p.Account.Book == nil })
	for _, p := range policies {
		p.Account.Book.Enter(time.Now().UnixMilli())
	}
	return func(policyName, shown string) string {
		for _, p := range policies {
			if shown == "" || policyName != "" && policyName != p.Name {
				continue
			}
			for _, k := range p.keysShownAs(shown) {
				if row, _ := p.Account.Book.Latest(k); row.Label != "" {
					return row.Label
				}
			}
		}
		return ""
	}
}
