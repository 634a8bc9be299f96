package shed

const (
	// The heavy clients' requests are costly if they take costlyFactor times as long as the others.
	costlyFactor = 4
	// After a stall, their cap does not grow for restFor times what one of them takes.
	restFor = 12
)

// costly caps the heavy clients unless their requests take about as long as the others.
//
// A short queue of long requests is a long stall for everyone, so they must not fill the
// workers as ordinary requests may. The cap creeps up, and falls back at each stall.
type costly struct {
	// Neither is set until the first of the heavy clients' requests has ended.
	proven, lifted bool
	cap            float64
	// took is how long their recent requests took.
	took    int64
	binding bool
	growAt  int64
}

func (c *costly) allows(heavyInFlight int) bool {
	if c.lifted || heavyInFlight < int(c.cap) {
		return true
	}
	c.binding = true
	return false
}

func (c *costly) hear(took int64) { c.took = blend(c.took, took, 1.0/8) }

// adjust reports whether the round met a stall that the heavy clients caused.
func (c *costly) adjust(m measurement, unqueued float64, heavyInFlight int, now int64) (stalled bool) {
	ordinary := func(stretch float64) bool { return float64(c.took) < costlyFactor*float64(m.cost+jitter)*stretch }
	switch {
	case c.took == 0:
	case ordinary(unqueued) || !c.proven && ordinary(m.stretch):
		c.proven, c.lifted = false, true
	case !c.proven:
		if c.lifted {
			c.cap = max(float64(heavyInFlight)/2, 1)
		}
		c.proven, c.lifted, c.growAt = true, false, now+c.took
	case m.slowStretch > 2*unqueued && heavyInFlight > 1:
		c.cap = max(min(c.cap, 0.7*float64(heavyInFlight)), 1)
		c.growAt = now + restFor*c.took
		return true
	case c.binding && now >= c.growAt:
		c.cap, c.binding = max(c.cap+1, c.cap*1.15), false
		c.growAt = now + min(c.took, second)
	}
	return false
}
