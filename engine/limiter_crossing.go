package engine

import (
	"net/netip"
	"time"
)

// crossingsPerSecond caps the lines and events of one limiter, so that a
// flood of keys does not become a flood of logs.
const crossingsPerSecond = 10

// Crossing is a key going over a limit. It is reported once, and not again
// until the key has recovered.
type Crossing struct {
	Policy string
	Client netip.Addr
	// Key is an address or network, or else a hash.
	Key    string
	Reason Reason
	Result Result
	Wait   time.Duration
	// Omitted counts the crossings left out since the last report.
	Omitted uint64
}

func (l *limiter) reportCrossing(ev *Event, d *Decision) {
	p := l.policy
	if p.isZone() {
		return // zones report every refusal, as caddy-ratelimit does
	}
	omitted, ok := p.stats.crossings.Admit(ev.Time, crossingsPerSecond)
	if !ok {
		return
	}
	crossing := Crossing{p.name, ev.Client, d.Key(), d.Reason, d.Result, d.Wait, omitted}
	p.log.Warn("client went over its limit",
		"client_ip", crossing.Client.String(), "key", crossing.Key, "reason", d.Reason.String(),
		"result", d.Result.String(), "wait", d.Wait, "omitted", omitted)
	if notify := p.engine.host.OnCrossing; notify != nil {
		notify(crossing)
	}
}

// reportOmittedCrossings gives the count when no later crossing has.
func (l *limiter) reportOmittedCrossings(now int64) {
	if omitted := l.policy.stats.crossings.Flush(now); omitted > 0 {
		l.policy.log.Warn("more clients went over the limit than were logged", "omitted", omitted)
	}
}
