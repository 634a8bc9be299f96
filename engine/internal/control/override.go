package control

import (
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"reflect"
	"slices"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/ledger"
	"github.com/caddyguard/caddy-guard/engine/internal/setting"
)

const (
	maxReason   = 500
	maxLifetime = setting.Duration(3650 * setting.Day)
)

var errNeedsEnd = setting.Problem("for", "it is missing: say how long this lasts, such as `--for 1h`")

// Ban refuses addresses at every gate, whatever the modes and exemptions.
func (c *Control) Ban(r api.TargetRequest) (api.OverrideStatus, error) {
	if r.Policy != "" {
		return api.OverrideStatus{}, setting.Problem("policy", "a ban holds at every gate: leave it out")
	}
	target, err := parseAddresses(r.Target)
	if errors.Is(err, errNotAddresses) {
		err = errors.New("ban takes an address, a CIDR or a range, and not a key: `caddy guard top` shows the address that a key came from")
	}
	if err == nil && r.For == 0 {
		err = errNeedsEnd
	}
	if err != nil {
		return api.OverrideStatus{}, err
	}
	return c.addOverride(api.Override{Verb: api.VerbBan, Target: target, Reason: r.Reason}, r.For)
}

// Exempt lifts the limits, and no access list, for addresses or a key.
func (c *Control) Exempt(r api.TargetRequest) (api.OverrideStatus, error) {
	policies := c.policies()
	if r.Policy != "" {
		p, err := limitingPolicy(policies, r.Policy)
		if err != nil {
			return api.OverrideStatus{}, err
		}
		policies = []policy{p}
	}
	target, err := parseAddresses(r.Target)
	if errors.Is(err, errNotAddresses) {
		keys, keyErr := hashedKeysOf(policies, Question{Key: r.Target})
		if target, err = key.ShowHashed(keys...), keyErr; err == nil && len(keys) == 0 {
			err = errNoSuchKey
		}
	}
	if err == nil && r.For == 0 {
		err = errNeedsEnd
	}
	if err != nil {
		return api.OverrideStatus{}, err
	}
	return c.addOverride(api.Override{Verb: api.VerbExempt, Target: target, Policy: r.Policy, Reason: r.Reason}, r.For)
}

// Set replaces some of a policy's settings. Its counts stay.
func (c *Control) Set(r api.SetRequest) (api.OverrideStatus, error) {
	if api.IsZero(r.Settings) {
		return api.OverrideStatus{}, errors.New("there is nothing to set: give a rate such as 600/m, or another setting")
	}
	o := api.Override{Verb: api.VerbSet, Policy: r.Policy, Tier: r.Tier, Settings: r.Settings, Reason: r.Reason}
	if r.Key == "" {
		return c.addOverride(o, r.For)
	}
	p, err := named(c.policies(), r.Policy)
	if err == nil {
		o.Key, err = p.showKey(r.Key)
	}
	if err != nil {
		return api.OverrideStatus{}, err
	}
	status, err := c.addOverride(o, r.For)
	if err == nil {
		p.catchUp()
		status.Notes = p.notesOnUnseen(p.keysShownAs(o.Key), r.Key)
	}
	return status, err
}

// SetMode replaces a policy's mode.
func (c *Control) SetMode(r api.ModeRequest) (api.OverrideStatus, error) {
	if r.Mode == "" {
		return api.OverrideStatus{}, setting.Problem("mode", "it is missing: use enforce, log_only or off")
	}
	return c.addOverride(api.Override{Verb: api.VerbMode, Policy: r.Policy, Settings: api.Settings{Mode: r.Mode}, Reason: r.Reason}, r.For)
}

func (c *Control) addOverride(o api.Override, lifetime setting.Duration) (api.OverrideStatus, error) {
	if err := cmp.Or(checkReason(o.Reason), setting.Between("for", lifetime, setting.Duration(time.Second), maxLifetime)); err != nil {
		return api.OverrideStatus{}, err
	}
	o.ID, o.Node, o.Created = newID(), nodeName(), time.Now().UTC()
	if lifetime != 0 {
		o.Expires = o.Created.Add(time.Duration(lifetime))
	}
	replaced, err := c.enterOverride(&o)
	if err != nil {
		return api.OverrideStatus{}, err
	}
	c.sync()
	status := api.OverrideStatus{Override: o, State: api.StateActive, Replaced: replaced, Label: c.labeler()(o.Policy, o.Key+o.Target)}
	notePending(&status, c.shared.ledger.Backlog())
	return status, nil
}

// enterOverride checks an override against those in force, and enters it in
// the ledger in place of those that it makes pointless.
func (c *Control) enterOverride(o *api.Override) (replaced []string, err error) {
	shared := c.shared
	shared.commanding.Lock()
	defer shared.commanding.Unlock()
	current, _ := c.apply(time.Now())
	if o.Verb == api.VerbSet || o.Verb == api.VerbMode {
		if err := c.checkSettings(*o); err != nil {
			return nil, err
		}
	}
	for _, older := range current.overrides {
		if supersedes(*o, older.Override) {
			replaced = append(replaced, older.ID)
		}
		// The latest override wins, even over one from a node whose clock is ahead.
		if o.Policy != "" && older.Policy == o.Policy && !o.Created.After(older.Created) {
			o.Created = older.Created.Add(time.Microsecond)
		}
	}
	entry, err := ledger.NewEntry(o)
	if err != nil {
		return nil, err
	}
	displaced, err := makeRoom(current.overrides, replaced, *o)
	if err != nil {
		return nil, err
	}
	for _, id := range replaced {
		shared.journal.expectRemoval(id, "replaced by "+o.ID)
	}
	for _, id := range displaced {
		shared.journal.expectRemoval(id, "it made room for "+o.ID)
	}
	replaced = append(replaced, displaced...)
	return replaced, shared.ledger.Change(ledger.Change{Overrides: []ledger.Entry{entry}, Remove: replaced}, time.Now())
}

func (c *Control) checkSettings(o api.Override) error {
	if o.Policy == "" {
		return setting.Problem("policy", "it is missing: `caddy guard status` lists the names")
	}
	if isNarrow(o) {
		return (&overrideBuilder{policies: c.policies()}).compile(o)
	}
	_, err := c.Draft(o.Policy, o.Settings)
	return err
}

// Draft returns how a policy would differ from its config, with further changes
// laid over the overrides in force. It changes nothing.
func (c *Control) Draft(name string, further api.Settings) (changes api.Settings, err error) {
	p, err := named(c.policies(), name)
	if err != nil {
		return changes, err
	}
	current, _ := c.apply(time.Now())
	changes = api.Overlay(current.changes[name], further)
	effective, err := p.Try(changes)
	if err == nil && further.Burst != 0 && effective.Burst == 0 && further.Rate == "" {
		err = fmt.Errorf("%s: burst: it needs a rate, and the policy has none: give one such as 20/s", p)
	}
	return changes, err
}

// supersedes reports whether an older override has no more to say. Settings
// that outlast this override stay, and come back when it expires.
func supersedes(o api.Override, older api.Override) bool {
	if o.Verb == api.VerbGrant || older.Verb == api.VerbGrant {
		return false // grants add up, and outlast a change of the rate
	}
	if o.Target != "" {
		return older.Verb == o.Verb && older.Target == o.Target && older.Policy == o.Policy
	}
	outlasts := o.Expires.IsZero() || !older.Expires.IsZero() && !older.Expires.After(o.Expires)
	if isNarrow(o) || isNarrow(older) {
		return older.Policy == o.Policy && older.Tier == o.Tier && older.Key == o.Key && outlasts
	}
	return (older.Verb == api.VerbSet || older.Verb == api.VerbMode) && older.Policy == o.Policy && outlasts &&
		reflect.DeepEqual(api.Overlay(older.Settings, o.Settings), o.Settings)
}

// RemoveOverride undoes an override.
func (c *Control) RemoveOverride(id, reason string) (api.OverrideStatus, error) {
	if err := checkReason(reason); err != nil {
		return api.OverrideStatus{}, err
	}
	status, found := c.overrideByID(id)
	if !found {
		c.sync() // another node may have made it a moment ago
		if status, found = c.overrideByID(id); !found {
			return status, notFoundError(fmt.Sprintf("no override has the id %.40q: it may have expired; `caddy guard overrides` lists them", id))
		}
	}
	shared := c.shared
	shared.journal.expectRemoval(id, reason)
	if err := shared.ledger.Change(ledger.Change{Remove: []string{id}}, time.Now()); err != nil {
		return api.OverrideStatus{}, err
	}
	c.sync()
	status.State, status.Message = api.StateRemoved, ""
	if unsent, pending := shared.ledger.Backlog().Removals[id]; pending {
		status.Message = "removed on this node, but the removal has not reached " + unsent.Replica + " yet"
	}
	return status, nil
}

func (c *Control) overrideByID(id string) (api.OverrideStatus, bool) {
	current, _ := c.apply(time.Now())
	if i := slices.IndexFunc(current.overrides, func(o api.OverrideStatus) bool { return o.ID == id }); i >= 0 {
		return current.overrides[i], true
	}
	return api.OverrideStatus{}, false
}

// Overrides lists the overrides that have not expired.
func (c *Control) Overrides() api.OverrideList {
	current, _ := c.apply(time.Now())
	book := c.shared.ledger
	list := api.OverrideList{Overrides: append([]api.OverrideStatus{}, current.overrides...), Problems: book.Problems()}
	backlog, labelOf := book.Backlog(), c.labeler()
	for i := range list.Overrides {
		o := &list.Overrides[i]
		notePending(o, backlog)
		o.Label = labelOf(o.Policy, o.Key+o.Target)
	}
	return list
}

func notePending(o *api.OverrideStatus, backlog ledger.Backlog) {
	if unsent, pending := backlog.Overrides[o.ID]; pending && o.State == api.StateActive {
		o.State, o.Message = api.StatePending, "in force on this node, but it has not reached "+unsent.Replica+" yet"
	}
}

func checkReason(reason string) error {
	if len(reason) > maxReason {
		return setting.Problem("reason", fmt.Sprintf("it is past the limit of %d bytes: shorten it", maxReason))
	}
	return nil
}

// newID is short enough to type, and long enough for nodes never to clash.
func newID() string {
	var id [5]byte
	rand.Read(id[:])
	return hex.EncodeToString(id[:])
}

func nodeName() string {
	name, _ := os.Hostname() // the name is only a courtesy
	return name
}
