package udpflow

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mholt/caddy-l4/layer4"

	"github.com/caddyguard/caddy-guard/l4module/internal/host"
)

// abandonFullQueue lets a first flow end with a full queue that it never read,
// and returns a channel that is closed when the listener opens another flow.
func abandonFullQueue(t *testing.T, adopted bool) <-chan struct{} {
	var flows atomic.Int32
	abandoned, served := make(chan struct{}), make(chan struct{})
	server := listener{}.start(t, func(config context.Context, cx *layer4.Connection) {
		switch flows.Add(1) {
		case 1:
			conn, _ := host.InspectFlow(cx.Conn)
			for conn.Queue.Len() < conn.Queue.Cap() {
				time.Sleep(time.Millisecond)
			}
			time.Sleep(50 * time.Millisecond) // for the listener to pick up one more
			if adopted {
				adopt(config, cx, cx.Conn)
			}
			close(abandoned)
		case 2:
			close(served)
		}
	})
	server.send(t, slices.Repeat([]string{"x"}, 6)...)
	receive(t, abandoned)
	server.send(t, "another client")
	return served
}

func TestAdoptedFlowMayEndWithoutReading(t *testing.T) {
	t.Parallel()
	receive(t, abandonFullQueue(t, true))
}

func TestTrapFlowThatEndsWithoutReadingHangsTheListener(t *testing.T) {
	t.Parallel()
	for range 5 { // a starved listener may hear of the end first
		select {
		case <-abandonFullQueue(t, false):
		case <-time.After(300 * time.Millisecond):
			return
		}
	}
	t.Error("caddy-l4 no longer hangs: Adopt and the manual's warning may go")
}

func TestTrapEmptyDatagramReadsAsEOF(t *testing.T) {
	t.Parallel()
	result := make(chan error, 1)
	listener{idle: time.Hour}.start(t, func(_ context.Context, cx *layer4.Connection) {
		_, err := cx.Read(make([]byte, maxDatagram))
		result <- err
	}).send(t, "")
	if err := receive(t, result); !errors.Is(err, io.EOF) {
		t.Errorf("got %v", err)
	}
}

// Reads return nothing and no error, so a matcher that reads spins for good.
func TestTrapLongDatagramSeenByAMatcherIsNeverRead(t *testing.T) {
	t.Parallel()
	stuck := make(chan bool, 1)
	listener{peek: 1}.start(t, func(_ context.Context, cx *layer4.Connection) {
		n, err := cx.Read(make([]byte, maxDatagram))
		stuck <- n == 0 && err == nil
	}).send(t, strings.Repeat("x", 2049))
	if !receive(t, stuck) {
		t.Error("caddy-l4 now reads it: takeEarly's special case and the manual's warning may go")
	}
}

// holder holds every flow in one discarder, and reports each as it enters and leaves.
func holder(discarder *Discarder, wait time.Duration) (handle script, entered, left chan struct{}) {
	entered, left = make(chan struct{}, 1000), make(chan struct{}, 1000)
	return func(config context.Context, cx *layer4.Connection) {
		entered <- struct{}{}
		var until time.Time
		if wait > 0 {
			until = time.Now().Add(wait)
		}
		discarder.Discard(adopt(config, cx, cx.Conn), until)
		left <- struct{}{}
	}, entered, left
}

func TestHeldFlowSwallowsBurstsAndTheirNumberIsBounded(t *testing.T) {
	t.Parallel()
	discarder := NewDiscarder(1)
	handle, entered, left := holder(discarder, 0)
	server := listener{idle: time.Hour}.start(t, handle)
	server.send(t, slices.Repeat([]string{"", "x", strings.Repeat("y", 3000)}, 10)...)
	for len(discarder.kept) == 0 {
		time.Sleep(time.Millisecond)
	}

	server.send(t, "finds the discarder full")
	receive(t, left)
	if len(entered) != 2 || len(discarder.kept) != 1 {
		t.Errorf("%d flows opened and %d are held, want 2 and 1", len(entered), len(discarder.kept))
	}
	server.stop()
	receive(t, left)
}

func TestHoldEnds(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct{ wait, idle time.Duration }{
		"when the wait is over":   {wait: 20 * time.Millisecond, idle: time.Hour},
		"when the flow idles out": {idle: 20 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			handle, _, left := holder(NewDiscarder(1), tc.wait)
			client := listener{idle: tc.idle}.start(t, handle).send(t, "x")
			receive(t, left)
			for start := time.Now(); len(left) == 0; time.Sleep(100 * time.Millisecond) {
				if write(t, client, "x"); time.Since(start) > patience {
					t.Fatal("the client never gets a new flow")
				}
			}
		})
	}
}

func TestOnEnd(t *testing.T) {
	t.Parallel()
	opened, ended := make(chan struct{}, 2), make(chan struct{}, 2)
	server := listener{idle: time.Hour}.start(t, func(config context.Context, cx *layer4.Connection) {
		adopt(config, cx, cx.Conn).OnEnd(func() { ended <- struct{}{} })
		opened <- struct{}{}
		_, _ = io.Copy(io.Discard, cx)
	})
	closing := server.send(t, "x")
	server.send(t, "x")
	receive(t, opened)
	receive(t, opened)
	if len(ended) > 0 {
		t.Fatal("an open flow ended")
	}
	write(t, closing, "")
	receive(t, ended)
	server.stop()
	receive(t, ended)
}

// everyOther admits the first datagram, the third and so on.
func everyOther() func() bool {
	refuse := true
	return func() bool { refuse = !refuse; return !refuse }
}

func TestFilter(t *testing.T) {
	t.Parallel()
	long := strings.Repeat("0123456789", 800)
	for name, tc := range map[string]struct {
		peek, filters, readSize int
		sent, want              []string
	}{
		"nothing prefetched":    {0, 1, maxDatagram, []string{"a", "b", long, "d", "e"}, []string{"a", long, "e"}},
		"prefetched datagrams":  {5, 1, maxDatagram, []string{"aa", "bb", "cc", "d", "e"}, []string{"aa", "cc", "e"}},
		"half a long datagram":  {3, 1, maxDatagram, []string{"a", "b", long, "d", "e"}, []string{"a", long, "e"}},
		"a whole long datagram": {len(long), 1, maxDatagram, []string{long, "b", "c"}, []string{long, "c"}},
		"empty datagrams":       {0, 1, maxDatagram, []string{"", "b", "c", "", "e"}, []string{"c", "e"}},
		"short reads":           {0, 1, 2, []string{"abc", "def", "ghi"}, []string{"ab", "c", "gh", "i"}},
		"two filters":           {2, 2, maxDatagram, []string{"a", "b", "c", "d", "e", "f", "g", "h", "i"}, []string{"a", "e", "i"}},
	} {
		t.Run(name, func(t *testing.T) {
			read := make(chan string, 20)
			listener{peek: tc.peek}.start(t, func(config context.Context, cx *layer4.Connection) {
				flow := adopt(config, cx, cx.Conn)
				for range tc.filters {
					cx = NewDiscarder(1).UntilAdmitted(flow, cx, everyOther())
				}
				for buffer := make([]byte, tc.readSize); ; {
					n, err := cx.Read(buffer)
					if err != nil {
						return
					}
					read <- string(buffer[:n])
				}
			}).send(t, tc.sent...)
			for i, want := range tc.want {
				if got := receive(t, read); got != want {
					t.Fatalf("read %d: %d bytes %.12q, want %d bytes %.12q", i, len(got), got, len(want), want)
				}
			}
		})
	}
}

func TestFilteredReadTimesOutThenIdlesOut(t *testing.T) {
	t.Parallel()
	errs := make(chan error, 2)
	listener{idle: 200 * time.Millisecond}.start(t, func(config context.Context, cx *layer4.Connection) {
		cx, _ = adopt(config, cx, cx.Conn).filter(cx, func() bool { return false })
		for _, deadline := range []time.Time{time.Now().Add(10 * time.Millisecond), {}} {
			_ = cx.SetReadDeadline(deadline)
			_, err := cx.Read(make([]byte, 1))
			errs <- err
		}
	}).send(t, "dropped")
	if first, second := receive(t, errs), receive(t, errs); !errors.Is(first, os.ErrDeadlineExceeded) || !errors.Is(second, io.EOF) {
		t.Errorf("got %v, then %v", first, second)
	}
}

func TestAnEarlierWaitNeitherShortensNorLengthensALaterOne(t *testing.T) {
	t.Parallel()
	const moment = 20 * time.Millisecond
	errs := make(chan error, 1)
	client := listener{idle: time.Hour}.start(t, func(config context.Context, cx *layer4.Connection) {
		flow := adopt(config, cx, cx.Conn)
		_, _ = cx.Read(make([]byte, 16))
		flow.alarmBy(flow.idleFromNow())
		errs <- flow.await(time.Now().Add(moment), flow.idleFromNow())
		flow.alarmBy(time.Now().Add(moment))
		errs <- flow.await(time.Time{}, flow.idleFromNow())
	}).send(t, "first")
	if err := receive(t, errs); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("a short wait after a long one gives %v", err)
	}
	time.Sleep(3 * moment)
	write(t, client, "second")
	if err := receive(t, errs); err != nil {
		t.Errorf("a long wait after a short one gives %v", err)
	}
}

func TestPanicInAFilterEndsOnlyTheFlow(t *testing.T) {
	t.Parallel()
	result := make(chan error, 1)
	listener{}.start(t, func(config context.Context, cx *layer4.Connection) {
		cx, _ = adopt(config, cx, cx.Conn).filter(cx, func() bool { panic("broken") })
		_, err := cx.Read(make([]byte, 1))
		result <- err
	}).send(t, "x")
	if err := receive(t, result); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("got %v", err)
	}
}

func TestFlowWithNothingAdmittedWaitsOnlyWhileThereIsRoom(t *testing.T) {
	t.Parallel()
	discarder, passed := NewDiscarder(1), make(chan bool, 2)
	var open atomic.Bool
	server := listener{idle: time.Hour}.start(t, func(config context.Context, cx *layer4.Connection) {
		passed <- discarder.UntilAdmitted(adopt(config, cx, cx.Conn), cx, open.Load) != nil
	})
	waiting := server.send(t, "dropped")
	for len(discarder.kept) == 0 {
		time.Sleep(time.Millisecond)
	}
	if server.send(t, "finds no room"); receive(t, passed) {
		t.Error("a flow with nothing admitted went on")
	}
	open.Store(true)
	if write(t, waiting, "admitted"); !receive(t, passed) || len(discarder.kept) != 0 {
		t.Error("the waiting flow did not go on, or kept its place")
	}
}

func TestDroppedDatagramsDoNotKeepAFlowOpen(t *testing.T) {
	t.Parallel()
	var datagrams atomic.Int32
	ended := make(chan struct{})
	client := listener{idle: 200 * time.Millisecond}.start(t, func(config context.Context, cx *layer4.Connection) {
		if cx = NewDiscarder(1).UntilAdmitted(adopt(config, cx, cx.Conn), cx, func() bool { return datagrams.Add(1) == 1 }); cx != nil {
			_, _ = io.Copy(io.Discard, cx)
			close(ended)
		}
	}).send(t, "admitted")
	for timeout := time.After(patience); ; write(t, client, "dropped") {
		select {
		case <-ended:
			return
		case <-timeout:
			t.Fatal("the flow stays open")
		case <-time.After(5 * time.Millisecond):
		}
	}
}
