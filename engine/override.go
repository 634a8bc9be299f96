package engine

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"reflect"
	"slices"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/ledger"
)

const (
	maxReason   = 500
	maxLifetime = Duration(3650 * day)
)

var errNeedsEnd = optionError("for", "it is missing: say how long this lasts, such as `--for 1h`")

// Ban refuses addresses at every gate, whatever the modes and exemptions.
func (e *Engine) Ban(r TargetRequest) (OverrideStatus, error) {
	target, err := parseAddresses(r.Target)
	if errors.Is(err, errNotAddresses) {
		err = errors.New("ban takes an address, a CIDR or a range, and not a key: `caddy guard top` shows the address that a key came from")
	}
	if err == nil && r.For == 0 {
		err = errNeedsEnd
	}
	if err != nil {
		return OverrideStatus{}, err
	}
	return e.addOverride(Override{Verb: verbBan, Target: target, Reason: r.Reason}, r.For)
}

// Exempt lifts the limits, and no access list, for addresses or a key.
func (e *Engine) Exempt(r TargetRequest) (OverrideStatus, error) {
	target, err := parseAddresses(r.Target)
	if errors.Is(err, errNotAddresses) {
		keys, keyErr := hashedKeysOf(e.Policies(), question{key: r.Target})
		if target, err = showHashedKeys(keys), keyErr; err == nil && len(keys) == 0 {
			err = errNoSuchKey
		}
	}
	if err == nil && r.For == 0 {
		err = errNeedsEnd
	}
	if err != nil {
		return OverrideStatus{}, err
	}
	return e.addOverride(Override{Verb: verbExempt, Target: target, Reason: r.Reason}, r.For)
}

// Set replaces some of a policy's settings. Its counts stay.
func (e *Engine) Set(r SetRequest) (OverrideStatus, error) {
	if reflect.ValueOf(r.Settings).IsZero() {
		return OverrideStatus{}, errors.New("there is nothing to set: give a rate such as 600/m, or another setting")
	}
	return e.addOverride(Override{Verb: verbSet, Policy: r.Policy, Settings: r.Settings, Reason: r.Reason}, r.For)
}

// SetMode replaces a policy's mode.
func (e *Engine) SetMode(r ModeRequest) (OverrideStatus, error) {
	if r.Mode == "" {
		return OverrideStatus{}, optionError("mode", "it is missing: use enforce, log_only or off")
	}
	return e.addOverride(Override{Verb: verbMode, Policy: r.Policy, Settings: Settings{Mode: r.Mode}, Reason: r.Reason}, r.For)
}

func (e *Engine) addOverride(o Override, lifetime Duration) (OverrideStatus, error) {
	if err := firstError(checkReason(o.Reason), between("for", lifetime, Duration(time.Second), maxLifetime)); err != nil {
		return OverrideStatus{}, err
	}
	o.ID, o.Node, o.Created = newID(), nodeName(), time.Now().UTC()
	if lifetime != 0 {
		o.Expires = o.Created.Add(time.Duration(lifetime))
	}
	replaced, err := e.enterOverride(&o)
	if err != nil {
		return OverrideStatus{}, err
	}
	e.syncOverrides()
	status := OverrideStatus{Override: o, State: stateActive, Replaced: replaced}
	status.notePending(e.control.shared.ledger.Backlog())
	return status, nil
}

// enterOverride checks an override against those in force, and enters it in
// the ledger in place of those that it makes pointless.
func (e *Engine) enterOverride(o *Override) (replaced []string, err error) {
	shared := e.control.shared
	shared.commanding.Lock()
	defer shared.commanding.Unlock()
	current, _ := e.applyOverrides(time.Now())
	if o.Verb == verbSet || o.Verb == verbMode {
		if err := e.checkSettings(*o); err != nil {
			return nil, err
		}
	}
	for _, older := range current.overrides {
		if o.supersedes(older.Override) {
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
	for _, id := range replaced {
		shared.journal.expectRemoval(id, "replaced by "+o.ID)
	}
	if err := shared.ledger.Change(ledger.Change{Overrides: []ledger.Entry{entry}, Remove: replaced}, time.Now()); err != nil {
		return nil, fmt.Errorf("%w: %w; remove some, or move long lists into a deny_file", ErrTooManyOverrides, err)
	}
	return replaced, nil
}

func (e *Engine) checkSettings(o Override) error {
	if o.Policy == "" {
		return optionError("policy", "it is missing: `caddy guard status` lists the names")
	}
	p, err := e.policyNamed(o.Policy)
	if err != nil {
		return err
	}
	_, err = p.retune(o.Settings)
	return err
}

// supersedes reports whether an older override has no more to say. Settings
// that outlast this override stay, and come back when it expires.
func (o Override) supersedes(older Override) bool {
	if o.Policy == "" {
		return older.Verb == o.Verb && older.Target == o.Target
	}
	outlasts := o.Expires.IsZero() || !older.Expires.IsZero() && !older.Expires.After(o.Expires)
	return (older.Verb == verbSet || older.Verb == verbMode) && older.Policy == o.Policy && outlasts &&
		reflect.DeepEqual(older.with(o.Settings), o.Settings)
}

// RemoveOverride undoes an override.
func (e *Engine) RemoveOverride(id, reason string) (OverrideStatus, error) {
	if err := checkReason(reason); err != nil {
		return OverrideStatus{}, err
	}
	status, found := e.overrideByID(id)
	if !found {
		e.syncOverrides() // another node may have made it a moment ago
		if status, found = e.overrideByID(id); !found {
			return status, notFoundError(fmt.Sprintf("no override has the id %.40q: it may have expired; `caddy guard overrides` lists them", id))
		}
	}
	shared := e.control.shared
	shared.journal.expectRemoval(id, reason)
	if err := shared.ledger.Change(ledger.Change{Remove: []string{id}}, time.Now()); err != nil {
		return OverrideStatus{}, err
	}
	e.syncOverrides()
	status.State, status.Message = stateRemoved, ""
	if unsent, pending := shared.ledger.Backlog().Removals[id]; pending {
		status.Message = "removed on this node, but the removal has not reached " + unsent.Replica + " yet"
	}
	return status, nil
}

func (e *Engine) overrideByID(id string) (OverrideStatus, bool) {
	current, _ := e.applyOverrides(time.Now())
	if i := slices.IndexFunc(current.overrides, func(o OverrideStatus) bool { return o.ID == id }); i >= 0 {
		return current.overrides[i], true
	}
	return OverrideStatus{}, false
}

// Overrides lists the overrides that have not expired.
func (e *Engine) Overrides() OverrideList {
	current, _ := e.applyOverrides(time.Now())
	book := e.control.shared.ledger
	list := OverrideList{append([]OverrideStatus{}, current.overrides...), book.Problems()}
	backlog := book.Backlog()
	for i := range list.Overrides {
		list.Overrides[i].notePending(backlog)
	}
	return list
}

func (o *OverrideStatus) notePending(backlog ledger.Backlog) {
	if unsent, pending := backlog.Overrides[o.ID]; pending && o.State == stateActive {
		o.State, o.Message = statePending, "in force on this node, but it has not reached "+unsent.Replica+" yet"
	}
}

func checkReason(reason string) error {
	if len(reason) > maxReason {
		return optionError("reason", fmt.Sprintf("it is past the limit of %d bytes: shorten it", maxReason))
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
