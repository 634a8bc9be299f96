package fetch

import (
	"net/http"
	"testing"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/durable"
)

// sweepAfter lets days pass, and then sweeps as a config that names these requests.
func (w *world) sweepAfter(days, wantRemoved int, named ...Request) {
	w.Helper()
	w.now = w.now.Add(time.Duration(days) * 24 * time.Hour)
	if removed, err := Sweep(w.Context(), durable.Open(w.storage), named, w.now); removed != wantRemoved || err != nil {
		w.Fatalf("removed %d with error %v, want %d", removed, err, wantRemoved)
	}
}

func TestAnUnusedCopyLastsThirtyFiveDaysFromWhenItIsFirstMissed(t *testing.T) {
	w := newWorld(t)
	w.started()
	w.storage.Put("guard/sources/notes.txt", "not ours")
	w.sweepAfter(400, 0)
	w.sweepAfter(34, 0)
	w.sweepAfter(1, 1)
	if left := w.storage.All(); len(left) != 1 || left["guard/sources/notes.txt"] == "" {
		t.Errorf("left in the storage: %v", left)
	}
	w.started().want("one\n", 2)
}

func TestARollbackFindsItsCopyAndStartsTheWaitAgain(t *testing.T) {
	w := newWorld(t)
	w.started()
	w.fail(http.StatusBadGateway, "")
	w.sweepAfter(0, 0)
	w.sweepAfter(34, 0)
	rolledBack := w.started()
	rolledBack.want("one\n", 1)
	w.sweepAfter(0, 0, rolledBack.job.Request)
	w.sweepAfter(1, 0)
	w.sweepAfter(34, 0)
	w.sweepAfter(1, 1)
}

func TestConfigsThatShareAStorageKeepEachOthersCopies(t *testing.T) {
	w := newWorld(t)
	first, second := w.started(), w.node("https://lists.example/b", nil)
	if err := second.start(); err != nil {
		t.Fatal(err)
	}
	for range 100 {
		w.sweepAfter(1, 0, first.job.Request)
		w.sweepAfter(0, 0, second.job.Request)
		w.sweepAfter(0, 0)
	}
	w.sweepAfter(35, 1, first.job.Request)
	w.started().want("one\n", 2)
}

func TestAMarkThatCannotBeReadRemovesNothing(t *testing.T) {
	for mark, removedLater := range map[string]int{
		`{"version": 1, "since": "2020-01`: 1,
		`{}`:                               1,
		`{"version": 2, "since": "2020-01-01T00:00:00Z"}`: 0,
	} {
		w := newWorld(t)
		w.storage.Put(w.started().job.key(markName), mark)
		w.sweepAfter(0, 0)
		w.sweepAfter(35, removedLater)
	}
}

func TestASweepWritesOnlyWhenSomethingIsUnused(t *testing.T) {
	w := newWorld(t)
	n := w.started()
	w.storage.SetFault(readOnly)
	w.sweepAfter(1, 0, n.job.Request)
	_, err := Sweep(t.Context(), durable.Open(w.storage), nil, w.now)
	w.wantError(err, "read-only")
}
