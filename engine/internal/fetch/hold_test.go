package fetch

import (
	"fmt"
	"testing"
	"time"
)

func (n *node) force(overrule bool) {
	n.now = n.now.Add(time.Minute)
	n.job.Overrule = overrule
	n.state, _ = n.job.Renew(n.Context(), n.state, n.now, true)
	n.job.Overrule = false
}

func (n *node) wantHeld(reason, serving string) {
	n.Helper()
	if n.state.Held.Doubt.Reason != reason || n.serving != serving {
		n.Fatalf("serving %q with the hold %+v, want %q with %q", n.serving, n.state.Held, serving, reason)
	}
}

func TestAListThatStaysShrunkIsAcceptedAfterADayOfRestartsAndOutages(t *testing.T) {
	w := newWorld(t)
	n := w.started()
	w.publish("shrunk 0\n")
	n.force(false)
	since := w.now
	for i := 1; n.state.Held.Active() && i < 50; i++ {
		n.wantHeld("it has shrunk", "one\n")
		w.publish(fmt.Sprintf("shrunk %d\n", i))
		if i == 2 {
			w.fail(503, "")
		}
		n = w.started()
		_, _ = n.renew()
	}
	if took := w.now.Sub(since); took < holdTime || took > holdTime+shortestGap || n.serving == "one\n" {
		t.Errorf("after %v it serves %q", took, n.serving)
	}
	w.started().wantHeld("", n.serving)
}

func TestTheDayOfAHoldIsKeptWhateverTheRefresh(t *testing.T) {
	for _, refresh := range []time.Duration{0, 30 * 24 * time.Hour} {
		w := newWorld(t)
		n := w.started()
		n.job.Refresh = refresh
		w.publish("shrunk \n")
		n.force(false)
		waited, _ := n.renew()
		w.wantWait(waited+time.Second, holdTime)
		n.wantHeld("", "shrunk \n")
	}
}

func TestAGoodAnswerEndsAHoldAndItsDay(t *testing.T) {
	w := newWorld(t)
	n := w.started()
	for range 3 {
		w.publish("shrunk \n")
		for range 3 {
			_, _ = n.renew()
			n.wantHeld("it has shrunk", "one\n")
		}
		w.publish("one\n")
		_, _ = n.renew()
		n.wantHeld("", "one\n")
	}
}

func TestGrowthIsHeldUntilTheOperatorAcceptsWhatWasShown(t *testing.T) {
	w := newWorld(t)
	a, b := w.started(), w.started()
	w.publish("shrunk \n")
	a.force(false)
	w.publish("grown \n")
	a.force(true)
	for range 20 {
		a.wantHeld("it has grown", "one\n")
		waited, _ := a.renew()
		w.wantWait(waited+time.Second, refresh)
	}
	requests := len(w.requests)
	_, _ = b.renew()
	b.wantHeld("it has grown", "one\n")

	a.force(true)
	a.wantHeld("", "grown \n")
	b.state, _ = b.job.Follow(t.Context(), b.state, w.now)
	b.wantHeld("", "grown \n")
	b.want("grown \n", requests+1)
}

func TestAFirstAnswerThatIsDoubtedFailsTheLoad(t *testing.T) {
	w := newWorld(t)
	w.publish("grown \n")
	n := w.node("https://lists.example/a", nil)
	w.wantError(n.start(), "because it has grown")
	n.wantHeld("", "")
}
