// Package firewall mirrors the bans that hold everywhere into nftables, so that the
// kernel drops a banned peer's packets. Caddy goes on refusing the same clients, so
// a ban that is missing here only costs more. A ban that stays here too long shuts
// someone out, so on any doubt the table is made anew, empty, and filled again.
package firewall

import (
	"cmp"
	"fmt"
	"iter"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/bans"
	"github.com/caddyguard/caddy-guard/engine/internal/clock"
)

const (
	stepEvery = 200 * time.Millisecond
	// checkEvery is how soon a table that was flushed is missed, and a failure is tried again.
	checkEvery = 500 * time.Millisecond
	// lease is how long the table drops anything unless it is renewed. So after a crash
	// no ban holds on that nobody could lift.
	lease, renewEvery = time.Minute, 10 * time.Second
	// fillAtOnce is how many old bans are written before new ones get their turn.
	fillAtOnce = 1 << 14
	// mostChanges is where filling an empty table becomes quicker than changing this one.
	mostChanges = 1 << 16
)

// Socket is where a server listens.
type Socket struct {
	UDP bool
	// Local is one address, or all of a family. If it is invalid, it is every address.
	Local               netip.Prefix
	FirstPort, LastPort uint16
}

// Compare puts sockets in an order.
func (s Socket) Compare(other Socket) int {
	return cmp.Or(cmp.Compare(s.FirstPort, other.FirstPort), cmp.Compare(s.LastPort, other.LastPort), s.Local.Compare(other.Local), cmp.Compare(s.protocol(), other.protocol()))
}

// protocol is the number that the header of IP has.
func (s Socket) protocol() byte {
	if s.UDP {
		return syscall.IPPROTO_UDP
	}
	return syscall.IPPROTO_TCP
}

// layer is a group of sets. Each is kept by itself, so one network can be in both.
type layer string

const (
	// earned has the bans of limiters. They may be a million, so it is told what has changed.
	earned layer = "earned"
	// given has the bans of operators and CrowdSec, and what is left of any network
	// that has spared addresses. It is compared as a whole.
	given layer = "given"
)

// element puts a target into a set for some time, or for none takes it out.
type element struct {
	bans.Target
	left time.Duration
}

// Mirror is a process's table in the kernel. It outlives a config.
type Mirror struct {
	log     *slog.Logger
	source  atomic.Pointer[Source]
	latest  atomic.Pointer[view]
	stop    chan struct{}
	started sync.Once
	running sync.WaitGroup

	mu             sync.Mutex
	table, problem string

	// The rest belongs to the goroutine that writes. shown is what the kernel's table
	// was written for, and nil if it must be made anew.
	kernel           kernel
	shown            *view
	checkAt, renewAt int64
	// unwritten gives the bans that the table has yet to be filled with, until endFill.
	unwritten func() (bans.Ban, bool)
	endFill   func()
	// split are the limiters' bans that have spared addresses, and ends is the layer given.
	split map[bans.Target]bool
	ends  map[bans.Target]int64
}

// NewMirror touches nothing.
func NewMirror(log *slog.Logger) *Mirror { return &Mirror{log: log, stop: make(chan struct{})} }

// Follow makes a config the one that is mirrored. It never waits for the kernel.
func (m *Mirror) Follow(source *Source) {
	m.source.Store(source)
	m.started.Do(func() { m.running.Go(m.run) })
}

// Close deletes the table.
func (m *Mirror) Close() {
	close(m.stop)
	m.running.Wait()
}

func (m *Mirror) run() {
	for {
		err, pause := m.step(clock.Now()), stepEvery
		if m.note(err); err != nil {
			m.discard()
			pause = checkEvery
		} else if m.unwritten != nil {
			pause = 0
		}
		select {
		case <-time.After(pause):
		case <-m.stop:
			m.discard()
			m.kernel.release()
			return
		}
	}
}

// discard deletes the table. If that fails too, it is gone already or its lease runs out.
func (m *Mirror) discard() {
	m.stopFilling()
	m.shown = nil
	m.kernel.delete()
}

func (m *Mirror) stopFilling() {
	if m.unwritten != nil {
		m.endFill()
		m.unwritten = nil
	}
}

// step brings the kernel up to date, except for the old bans that it is being filled with.
func (m *Mirror) step(now int64) error {
	v := m.source.Load().view(now, m.latest.Load())
	m.latest.Store(v)
	changed, known := v.changesSince(now, m.shown)
	if known && !m.isIntact(now) {
		m.log.Warn("the table in nftables was changed or flushed, and is written again", "table", m.kernel.name())
		known = false
	}
	if !known {
		if err := m.begin(now, v); err != nil {
			return err
		}
		changed = nil
	}
	if m.shown == nil || !slices.Equal(v.sockets, m.shown.sockets) {
		if err := m.kernel.guard(v.sockets); err != nil {
			return err
		}
	}
	splitChanged, err := m.writeEarned(v, changed, true)
	if err == nil && m.unwritten != nil {
		var anySplit bool
		anySplit, err = m.writeEarned(v, m.nextToFill(v), false)
		splitChanged = splitChanged || anySplit
	}
	if err == nil && (splitChanged || m.shown == nil || !v.givesAlike(m.shown)) {
		err = m.writeGiven(v)
	}
	m.shown = v
	return err
}

func (m *Mirror) isIntact(now int64) bool {
	if now >= m.renewAt {
		if m.renewAt = now + int64(renewEvery); m.kernel.renew() != nil {
			return false
		}
	}
	if now < m.checkAt {
		return true
	}
	m.checkAt = now + int64(checkEvery)
	return m.kernel.hasItsRules()
}

// begin makes an empty table.
func (m *Mirror) begin(now int64, v *view) error {
	m.stopFilling()
	m.shown, m.split, m.ends, m.renewAt = nil, map[bans.Target]bool{}, nil, now+int64(renewEvery)
	if v.table != nil {
		m.unwritten, m.endFill = iter.Pull(v.table.Running(now))
	}
	return m.kernel.create()
}

func (m *Mirror) nextToFill(v *view) (targets []bans.Target) {
	for range fillAtOnce {
		b, ok := m.unwritten()
		if !ok {
			m.stopFilling()
			break
		}
		if v.holds(b.Key, b.Scope) {
			targets = append(targets, bans.Target{Key: b.Key, Bits: b.Bits})
		}
	}
	return targets
}

// writeEarned looks each target up anew, so it never writes a ban that has been lifted
// meanwhile. replace means that the kernel may have the targets already.
func (m *Mirror) writeEarned(v *view, targets []bans.Target, replace bool) (splitChanged bool, err error) {
	now, elements := clock.Now(), make([]element, 0, len(targets))
	for _, target := range targets {
		left, fate := v.left(now, target), v.spared.fateOf(target.Range())
		if isSplit := left > 0 && fate == partlySpared; isSplit {
			m.split[target], splitChanged = true, true
		} else if m.split[target] {
			delete(m.split, target)
			splitChanged = true
		}
		if fate != notSpared {
			left = 0
		}
		if left > 0 || replace {
			elements = append(elements, element{target, left})
		}
	}
	return splitChanged, m.kernel.write(earned, elements, replace)
}

func (m *Mirror) writeGiven(v *view) error {
	now, ends := clock.Now(), make(map[bans.Target]int64, len(m.ends))
	add := func(target bans.Target, end int64) {
		for piece := range v.spared.outside(target) {
			if end > now {
				ends[piece] = max(ends[piece], end)
			}
		}
	}
	for target, end := range v.operators {
		add(target, end)
	}
	for target, end := range v.decisions.Bans() {
		add(target, end)
	}
	maps.DeleteFunc(m.split, func(target bans.Target, _ bool) bool { return v.left(now, target) == 0 })
	for target := range m.split {
		add(target, now+int64(v.left(now, target)))
	}
	var added, changed []element
	for target, end := range ends {
		if written, isWritten := m.ends[target]; !isWritten {
			added = append(added, element{target, time.Duration(end - now)})
		} else if time.Duration(end-written).Abs() > stepEvery {
			changed = append(changed, element{target, time.Duration(end - now)})
		}
	}
	for target := range m.ends {
		if ends[target] == 0 {
			changed = append(changed, element{target, 0})
		}
	}
	m.ends = ends
	if err := m.kernel.write(given, changed, true); err != nil {
		return err
	}
	return m.kernel.write(given, added, false)
}

// note logs a problem when it begins and when it ends.
func (m *Mirror) note(err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	earlier, first := m.problem, m.table == ""
	if m.problem, m.table = "", m.kernel.name(); err != nil {
		m.problem = fmt.Sprintf("nftables does not take the bans, so Caddy refuses those clients itself: %v", err)
	}
	if earlier == "" && err != nil {
		m.log.Warn("nftables has a problem", "problem", m.problem)
	} else if err == nil && (earlier != "" || first) {
		m.log.Info("nftables drops banned peers", "table", m.table)
	}
}

// Status names the table, and says why it is not up to date if it is not.
func (m *Mirror) Status() (status *api.FirewallStatus, problem string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return &api.FirewallStatus{Table: m.table, Up: m.table != "" && m.problem == ""}, m.problem
}

// Spares reports an address whose packets are never dropped.
func (m *Mirror) Spares(address netip.Addr) bool {
	v := m.latest.Load()
	return v == nil || v.spared.covers(address)
}
