package shed

import (
	"testing"
	"time"
)

// eventLoop is an upstream like Node.js. In each turn its one thread serves the connections that it
// has, and accepts one more. So a request on an idle connection overtakes all that wait to be accepted.
type eventLoop struct {
	world             *world
	ready, unaccepted []*call
	// idle counts the proxy's connections, of which it keeps 32.
	idle    int
	turning bool
	worked  time.Duration
}

func (l *eventLoop) take(c *call) {
	if l.idle > 0 {
		l.idle--
		l.ready = append(l.ready, c)
	} else {
		l.unaccepted = append(l.unaccepted, c)
	}
	if !l.turning {
		l.serve(nil)
	}
}

func (l *eventLoop) serve(turn []*call) {
	if len(turn) == 0 {
		turn, l.ready = l.ready, nil
		if len(l.unaccepted) > 0 {
			turn, l.unaccepted = append(turn, l.unaccepted[0]), l.unaccepted[1:]
		}
	}
	if l.turning = len(turn) > 0; !l.turning {
		return
	}
	l.world.after(turn[0].work, func() {
		l.worked += turn[0].work
		l.idle = min(l.idle+1, 32)
		l.world.answer(turn[0])
		l.serve(turn[1:])
	})
}

func TestVisitorsAreServedByAnEventLoop(t *testing.T) {
	eachFlood(t, func(t *testing.T, seed uint64, f flood) {
		w := newWorld(seed, 1, false)
		w.loop = &eventLoop{world: w}
		work := w.logNormal(6250*time.Microsecond, 0.1)
		visitors := w.add(crowd{to: end, rate: 40, client: inTurn(0x0a00, 40), work: work})
		w.add(crowd{from: onset, to: end, rate: 760, client: f.clients(w), work: work})
		w.run(onset + 5*sec)
		w.loop.worked = 0
		w.run(end)
		if use := w.loop.worked.Seconds() / (end - onset - 5*sec).Seconds(); use < 0.9 {
			t.Errorf("the upstream did %.0f%% of what it can", 100*use)
		}
		w.run(end + 5*sec)
		wantKeptUp(t, visitors)
		wantServed(t, "over the whole flood", visitors.since(onset, patience), 0.97, patience)
	})
}
