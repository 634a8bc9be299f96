package pace

import (
	"container/heap"
	"net/netip"
	"testing"
	"time"
)

const start = int64(time.Hour)

var flooder = netip.MustParseAddr("192.0.2.1")

// ends are the times at which a flooder's connections are free again, soonest first.
type ends []end

type end struct {
	at           int64
	port         uint16
	held, hungUp bool
}

func (e ends) Len() int           { return len(e) }
func (e ends) Less(i, j int) bool { return e[i].at < e[j].at }
func (e ends) Swap(i, j int)      { e[i], e[j] = e[j], e[i] }
func (*ends) Push(any)            {}
func (*ends) Pop() any            { return nil }

// flood has each connection send again as soon as it is answered, or when its timeout
// has passed. It counts from the tenth second on.
func flood(t *testing.T, p *Pacer, connections int, timeout, length time.Duration) (refusals, reconnections int) {
	t.Helper()
	roundTrip := int64(connections) * int64(30*time.Microsecond)
	free := make(ends, connections)
	for i := range free {
		free[i] = end{at: start + int64(i), port: uint16(i)}
	}
	for ; free[0].at < start+int64(length); heap.Fix(&free, 0) {
		last, connection := free[0], netip.AddrPortFrom(flooder, free[0].port)
		if last.held {
			p.Release(connection, 0, last.hungUp)
		}
		next, shut := end{at: last.at + roundTrip, port: last.port}, false
		if late := p.Refused(last.at, flooder); late > time.Second {
			t.Fatalf("a refusal is %v late", late)
		} else if late > 0 {
			if next.held, shut = p.Hold(last.at, connection, 0); next.held {
				next.at, next.hungUp = next.at+int64(min(late, timeout)), late > timeout
			}
		}
		if free[0] = next; p.held > mostHeldForPeer {
			t.Fatalf("%d refusals of one peer are held", p.held)
		}
		if last.at >= start+int64(10*time.Second) {
			refusals++
			if shut || next.hungUp {
				reconnections++
			}
		}
	}
	return refusals, reconnections
}

func TestAFloodCostsLessAndNeverMore(t *testing.T) {
	// Unpaced, 20 seconds hold this many refusals. A TLS handshake costs as much as 25.
	const unpaced, handshake = 20 * 33_000, 25
	for _, c := range []struct {
		connections int
		timeout     time.Duration
		share       float64
	}{
		{1, time.Minute, 0.004}, {64, time.Minute, 0.004}, {1000, time.Minute, 0.05},
		{64, 100 * time.Millisecond, 0.05}, {64, 5 * time.Millisecond, 1.02}, {20_000, time.Minute, 1.02},
	} {
		refusals, reconnections := flood(t, New(), c.connections, c.timeout, 30*time.Second)
		if share := float64(refusals+handshake*reconnections) / unpaced; share > c.share || refusals < 1900 {
			t.Errorf("%+v: %d refusals and %d new connections cost %.3f of an unpaced flood", c, refusals, reconnections, share)
		}
	}
}

func TestABrowserIsNeverLate(t *testing.T) {
	p, now := New(), start
	for range 20 {
		// A page of 700 refused images, reloaded every ten seconds.
		for range 700 {
			if late := p.Refused(now, flooder); late != 0 || p.Floods(now, flooder) {
				t.Fatalf("a refusal is %v late", late)
			}
		}
		now += int64(10 * time.Second)
	}
	if !p.Quiet(func() int64 { return now }) {
		t.Error("the pacer has seen a flood")
	}
}

func TestAFlooderIsKnownByItsNetworkAmongACrowd(t *testing.T) {
	p, address := New(), netip.MustParseAddr("2001:db8::1")
	for range 2000 {
		address = address.Next()
		p.Refused(start, address)
	}
	for visitor := netip.MustParseAddr("10.0.0.0"); visitor.As4()[1] < 2; visitor = visitor.Next() {
		if late := p.Refused(start, visitor); late != 0 {
			t.Fatalf("the one refusal of %s is %v late", visitor, late)
		}
	}
	if !p.Floods(start, address.Next()) || p.Floods(start, netip.MustParseAddr("2001:db8:0:1::1")) {
		t.Error("the flooder is not exactly its /64")
	}
	later := start + int64(time.Second) + 2*interval
	if late := p.Refused(later, address); late != 0 {
		t.Errorf("a second after its flood, a refusal is %v late", late)
	}
	if p.Quiet(func() int64 { return later }) || !p.Quiet(func() int64 { return later + int64(5*time.Second) }) {
		t.Error("the flood is not remembered for a few seconds")
	}
}

func TestWhatIsHeldIsBounded(t *testing.T) {
	p, held, closed := New(), 0, 0
	for address := netip.MustParseAddr("192.0.2.1"); address.As4()[3] <= 100; address = address.Next() {
		p.Refused(start, address)
		for stream := range 250 {
			ok, shut := p.Hold(start, netip.AddrPortFrom(address, 1), 200)
			if ok && stream >= 200 {
				t.Fatal("a connection has no stream left for an allowed request")
			} else if ok {
				held++
			} else if shut {
				closed++
			}
		}
	}
	if held != mostHeld || closed != closesPerSecond {
		t.Errorf("%d are held and %d closed", held, closed)
	}
}
