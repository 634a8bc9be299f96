package ledger

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
)

var noon = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

// copyInMemory is a replica that a test can break, empty and race.
type copyInMemory struct {
	doc              []byte
	revision, writes uint64
	down             bool
	beforeSwap       func()
}

func (c *copyInMemory) Read(context.Context, uint64) ([]byte, uint64, error) {
	if c.down {
		return nil, 0, errors.New("it is down")
	}
	return c.doc, c.revision, nil
}

func (c *copyInMemory) Swap(_ context.Context, expect uint64, doc []byte) (bool, error) {
	if race := c.beforeSwap; race != nil {
		c.beforeSwap = nil
		race()
	}
	if expect != c.revision {
		return false, nil
	}
	c.put(string(doc))
	return true, nil
}

func (c *copyInMemory) put(doc string) {
	c.writes++
	c.doc, c.revision = []byte(doc), c.writes
}

func (*copyInMemory) Name() string     { return "the copy" }
func (*copyInMemory) Location() string { return "its key" }

func override(id string, lasts time.Duration) Change {
	entry := Entry{ID: id, Created: noon}
	if lasts != 0 {
		entry.Expires = noon.Add(lasts)
	}
	entry, _ = NewEntry(entry)
	return Change{Overrides: []Entry{entry}}
}

func apply(t *testing.T, l *Ledger, change Change) {
	t.Helper()
	if err := l.Change(change, noon); err != nil {
		t.Fatal(err)
	}
}

func ids(l *Ledger, now time.Time) (all []string) {
	for _, e := range l.Snapshot(now).Overrides {
		all = append(all, e.ID)
	}
	slices.Sort(all)
	return all
}

func TestNodesConvergeThroughOutagesFlushesRestartsAndRaces(t *testing.T) {
	for seed := range uint64(25) {
		random := rand.New(rand.NewPCG(seed, 7))
		fleet, disks := &copyInMemory{}, []*copyInMemory{{}, {}, {}}
		nodes := []*Ledger{New(), New(), New()}
		sync := func(n int) {
			nodes[n].Sync(t.Context(), Fleet, fleet, noon)
			nodes[n].Sync(t.Context(), Storage, disks[n], noon)
		}
		model := map[string]bool{}
		for step := range 60 {
			n := random.IntN(len(nodes))
			switch held := ids(nodes[n], noon); random.IntN(8) {
			case 0, 1:
				id := fmt.Sprint(step)
				apply(t, nodes[n], override(id, time.Duration(random.IntN(2))*time.Hour))
				model[id] = true
			case 2:
				if len(held) > 0 {
					id := held[random.IntN(len(held))]
					apply(t, nodes[n], Change{Remove: []string{id}})
					delete(model, id)
				}
			case 3:
				fleet.down = !fleet.down
			case 4:
				fleet.doc, fleet.revision = nil, 0
			case 5:
				nodes[n] = New()
				nodes[n].Load(t.Context(), Storage, disks[n], noon)
			case 6:
				fleet.beforeSwap = func() { sync((n + 1) % len(nodes)) }
			}
			sync(n)
			fleet.beforeSwap = nil
		}

		fleet.down = false
		for n := range 2 * len(nodes) {
			sync(n % len(nodes))
		}
		writes := fleet.writes
		for n, node := range nodes {
			sync(n)
			if got, want := ids(node, noon), slices.Sorted(maps.Keys(model)); !slices.Equal(got, want) {
				t.Fatalf("seed %d: node %d holds %v, want %v", seed, n, got, want)
			}
			if backlog := node.Backlog(); len(backlog.Overrides)+len(backlog.Removals)+len(node.Problems()) > 0 || fleet.writes != writes {
				t.Fatalf("seed %d: node %d has not settled: %+v", seed, n, backlog)
			}
		}
	}
}

func TestAWriterThatLosesARaceKeepsBothOverrides(t *testing.T) {
	fleet, a, b := &copyInMemory{}, New(), New()
	apply(t, a, override("a", 0))
	apply(t, b, override("b", 0))
	fleet.beforeSwap = func() { b.Sync(t.Context(), Fleet, fleet, noon) }
	a.Sync(t.Context(), Fleet, fleet, noon)

	reader := New()
	reader.Load(t.Context(), Fleet, fleet, noon)
	if got := ids(reader, noon); !slices.Equal(got, []string{"a", "b"}) {
		t.Errorf("the fleet holds %v", got)
	}
}

func TestClocksThatDifferDoNotCauseEndlessWrites(t *testing.T) {
	fleet, slow, fast := &copyInMemory{}, New(), New()
	apply(t, slow, override("brief", time.Minute))
	later := noon.Add(5 * time.Minute)
	for range 3 {
		slow.Sync(t.Context(), Fleet, fleet, noon)
		fast.Sync(t.Context(), Fleet, fleet, later)
	}
	if fleet.writes != 1 || len(ids(fast, later)) != 0 || len(ids(slow, noon.Add(time.Minute-1))) != 1 || len(ids(slow, noon.Add(time.Minute))) != 0 {
		t.Errorf("%d writes; want one, and the override to end on each node's own minute", fleet.writes)
	}
}

func TestUnreadableDocumentsAreLeftAlone(t *testing.T) {
	for doc, want := range map[string]string{
		``:                                    "corrupt",
		`{"version": 1, "overrides": [{"id":`: "corrupt",
		`null`:                                "no version",
		`{"version": 2, "overrides": 5}`:      "a newer release wrote it, in version 2",
		`{"version": 1, "extra": []}`:         `unknown field "extra"`,
		`{"version": 1, "overrides": [{}]}`:   "no id",
	} {
		disk, l := &copyInMemory{}, New()
		disk.put(doc)
		apply(t, l, override("kept", 0))
		l.Sync(t.Context(), Storage, disk, noon)
		if got := l.Unreadable(); !strings.Contains(got, want) || disk.writes != 1 || len(l.Backlog().Overrides) != 1 {
			t.Errorf("%q: unreadable is %q after %d writes; want %q, no new write and a backlog", doc, got, disk.writes, want)
		}

		disk.doc, disk.revision = nil, 0
		l.Sync(t.Context(), Storage, disk, noon)
		if l.Unreadable() != "" || !strings.Contains(string(disk.doc), "kept") {
			t.Errorf("%q: after its deletion the copy holds %s", doc, disk.doc)
		}
	}
}

func TestAnEditedFileIsReadAndItsUnknownFieldsArePassedOn(t *testing.T) {
	disk, fleet, l := &copyInMemory{}, &copyInMemory{}, New()
	disk.put("\ufeff{\r\n\"version\": 1,\r\n\"overrides\": [{\"id\": \"x\",\r\n \"future\": [1, 2]}]}\r\n")
	l.Sync(t.Context(), Storage, disk, noon)
	l.Sync(t.Context(), Fleet, fleet, noon)
	if !strings.Contains(string(fleet.doc), `{"id":"x","future":[1,2]}`) || disk.writes != 1 {
		t.Errorf("the fleet holds %s, and the disk had %d writes", fleet.doc, disk.writes)
	}

	disk.put(`{"version": 1, "overrides": [{"id": "x", "future": "damaged"}]}`)
	l.Sync(t.Context(), Storage, disk, noon)
	l.Sync(t.Context(), Fleet, fleet, noon)
	if strings.Contains(string(disk.doc)+string(fleet.doc), "damaged") {
		t.Errorf("the fleet's copy did not repair the disk's: %s", disk.doc)
	}
}

func TestTheLedgerIsBounded(t *testing.T) {
	l := New()
	for round := range 5 {
		var add, remove Change
		for i := range 1000 {
			id := fmt.Sprint(round, "-", i)
			add.Overrides, remove.Remove = append(add.Overrides, override(id, 0).Overrides...), append(remove.Remove, id)
		}
		add.Resets = add.Overrides
		apply(t, l, add)
		apply(t, l, remove)
	}
	if d := l.document; len(d.overrides) != 0 || len(d.removed) != maxRemoved || len(d.resets) != maxResets {
		t.Errorf("it holds %d overrides, %d removals and %d resets", len(d.overrides), len(d.removed), len(d.resets))
	}
}

func FuzzDecodeKeepsWhatItAccepts(f *testing.F) {
	f.Add([]byte(`{"version":1,"overrides":[{"id":"a","created":"2026-03-01T12:00:00Z","x":"<"}],"removed":[{"id":"b"}],"resets":[]}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		first, err := decode(data)
		if err != nil {
			return
		}
		if second, err := decode(first.encode()); err != nil || !second.equal(first) {
			t.Errorf("%q became %s: %v", data, first.encode(), err)
		}
	})
}
