package persist

import (
	"errors"
	"log/slog"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/calendar"
	"github.com/caddyguard/caddy-guard/engine/internal/clock"
	"github.com/caddyguard/caddy-guard/engine/internal/durable"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/internal/storagetest"
)

// process is a limiter of 100 a month, from its start.
type process struct {
	Tables
	limiter limit.Limiter
}

func newDisk() *storagetest.Storage { return storagetest.New(storagetest.Plain) }

func start(d *storagetest.Storage, a limit.Algorithm, maxKeys int) *process {
	p := &process{limiter: limit.Limiter{Buckets: limit.NewBuckets(a, maxKeys), WhenFull: limit.Evict, Calendar: new(calendar.Calendar), KeepsWindows: a != limit.FixedWindow}}
	p.keep(d, "quota")
	return p
}

func (p *process) keep(d *storagetest.Storage, identity string) {
	p.Tables = Tables{{Keep(identity, p.limiter.Buckets), &durable.Place{Storage: durable.Open(d), Log: slog.New(slog.DiscardHandler)}}}
	p.Restore()
}

// save is one round of saving and compacting, and the time until the next.
func (p *process) save(t *testing.T) {
	p.Tables[0].log.MoveTo(p.Tables[0].At)
	p.Tables[0].log.Tend(t.Context())
	time.Sleep(saveEvery)
	synctest.Wait()
}

// eachAlgorithm runs a test on a clock of its own, which starts with a month.
func eachAlgorithm(t *testing.T, test func(*testing.T, limit.Algorithm, *storagetest.Storage)) {
	for _, a := range storedAlgorithms {
		synctest.Test(t, func(t *testing.T) { test(t, a, newDisk()) })
	}
}

func (p *process) charge(key uint64, cost int64) []limit.Charge {
	return []limit.Charge{{Limiter: &p.limiter, Key: limit.Key{Lo: key}, Quota: limit.Quota{Events: 100, Window: calendar.Month}, Cost: cost}}
}

func (p *process) spend(key uint64, cost int64) (left int64) {
	c := p.charge(key, cost)
	limit.Take(clock.Now(), c)
	return c[0].Remaining
}

func (p *process) wantLeft(t *testing.T, key uint64, want int64) {
	t.Helper()
	if got := p.spend(key, 0); got != want {
		t.Errorf("algorithm %d: key %d has %d left, want %d", p.limiter.Buckets.Algorithm(), key, got, want)
	}
}

func TestCountsSurviveRestartsAndAnOutage(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, a limit.Algorithm, d *storagetest.Storage) {
		p := start(d, a, 10)
		p.spend(2, 5)
		p.spend(4, 5)
		for range 70 {
			p.spend(1, 1)
			p.save(t)
		}
		_, _ = limit.Reset(&p.limiter, limit.Key{Lo: 2})
		if p.save(t); len(d.All()) > 32 {
			t.Errorf("there are %d files", len(d.All()))
		}

		d.Fail(errors.New("no such device"))
		p = start(d, a, 10)
		p.spend(1, 3)
		_, _ = limit.Reset(&p.limiter, limit.Key{Lo: 4})
		if p.save(t); !strings.Contains(p.Problem(), "no such device") {
			t.Errorf("the problem is %q", p.Problem())
		}
		d.Fail(nil)
		p.save(t)
		p.wantLeft(t, 1, 27)
		p.spend(3, 9)

		// What is not saved yet moves with its key.
		p.limiter.Buckets.Resize(clock.Now(), 100_000)
		p.save(t)
		p = start(d, a, 20)
		for key, want := range map[uint64]int64{1: 27, 2: 100, 3: 91, 4: 100} {
			p.wantLeft(t, key, want)
		}
		if p.Problem() != "" {
			t.Error(p.Problem())
		}
	})
}

// Nodes spend, refund, restart and compact at random, and writes fail before or
// after they land. A node that starts must find what all of them have spent.
func TestNodesThatShareAStorageLoseNoUsageAndCountNoneTwice(t *testing.T) {
	for seed := range uint64(6) {
		eachAlgorithm(t, func(t *testing.T, a limit.Algorithm, _ *storagetest.Storage) {
			random, d := rand.New(rand.NewPCG(seed, 0)), storagetest.New(storagetest.Modules[seed])
			var nodes [3]*process
			for i := range nodes {
				nodes[i] = start(d, a, 100)
			}
			var spent [20]int64
			for range 150 {
				if a != limit.FixedWindow { // a calendar must not even need the nodes' records to differ in time
					time.Sleep(time.Millisecond)
				}
				i, key := random.IntN(len(nodes)), random.IntN(len(spent))
				switch p := nodes[i]; random.IntN(12) {
				case 0:
					p.Flush()
					nodes[i] = start(d, a, 100)
				case 1:
					p.Tables[0].liveBytes.Store(-slackBytes) // the next save compacts
				case 2:
					before := d.All()
					p.save(t)
					// A write that seemed to fail is made again.
					for name, content := range d.All() {
						if before[name] == "" {
							d.Put(strings.Replace(name, ".counts", "x.counts", 1), content)
						}
					}
				case 3:
					charge := p.charge(uint64(key), 2)
					limit.Take(clock.Now(), charge)
					if a != limit.SlidingLog { // a log refunds only its own event
						p.save(t)
					}
					limit.Refund(clock.Now(), &charge[0])
					p.save(t) // or a node that starts would keep the reservation
				case 4, 5, 6:
					p.save(t)
				default:
					p.spend(uint64(key), 3)
					spent[key] += 3
				}
			}
			for _, p := range nodes {
				p.Flush()
			}
			p := start(d, a, 100)
			for key, cost := range spent {
				p.wantLeft(t, uint64(key), 100-cost)
			}
		})
	}
}

func TestUsageOfTwoNodesEndsWithItsMonth(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDisk()
		a, b := start(d, limit.FixedWindow, 10), start(d, limit.FixedWindow, 10)
		a.spend(1, 50)
		a.save(t)
		time.Sleep(time.Until(time.Date(2000, 1, 31, 23, 59, 59, 0, time.UTC)))
		b.spend(1, 20)
		time.Sleep(time.Second)
		a.spend(1, 1)
		b.spend(1, 2)
		a.save(t)
		b.save(t)
		start(d, limit.FixedWindow, 10).wantLeft(t, 1, 97)
	})
}

func TestCountsAreWrittenAgainWhenTheirFilesAreLost(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, a limit.Algorithm, d *storagetest.Storage) {
		p := start(d, a, 100_000)
		for key := range uint64(300) {
			p.spend(key, 5)
		}
		p.save(t)
		p = start(d, a, 100_000)
		p.spend(300, 5)
		p.save(t)
		d.Clear()
		for range 6 {
			p.save(t)
		}
		other := newDisk()
		p.Tables[0].At = &durable.Place{Storage: durable.Open(other), Log: p.Tables[0].logger}
		p.save(t)
		for _, p := range []*process{start(d, a, 100_000), start(other, a, 100_000)} {
			for key := range uint64(301) {
				p.wantLeft(t, key, 95)
			}
		}
	})
}

func TestAFloodGivesNoCustomerANewMonthAndFillsNoDisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDisk()
		p := start(d, limit.FixedWindow, 200)
		p.spend(0, 1)
		for key := range uint64(60_000) {
			if p.spend(10+key, 2) != 98 {
				t.Fatal("a new key was not counted")
			}
			if key == 1000 {
				p.spend(1, 50)
			}
			if key%200 == 0 {
				p.save(t)
			}
		}
		p.wantLeft(t, 0, 99)
		p.wantLeft(t, 1, 50)
		var stored int
		for _, content := range d.All() {
			records, _, _ := format.Decode([]byte(content))
			stored += len(records)
		}
		if stored > 12_000 {
			t.Errorf("%d records are stored", stored)
		}
		p = start(d, limit.FixedWindow, 200)
		p.wantLeft(t, 0, 99)
		p.wantLeft(t, 1, 50)
	})
}

func TestTurningPersistOffAndOnCountsNothingTwice(t *testing.T) {
	d := newDisk()
	p := start(d, limit.FixedWindow, 10)
	p.spend(1, 10)
	p.Flush()
	p.Tables[0].Close()
	p.spend(1, 5)
	p.keep(d, "quota")
	p.wantLeft(t, 1, 85)
	p.Flush()
	start(d, limit.FixedWindow, 10).wantLeft(t, 1, 85)
}

func TestAMonthSurvivesARestartDuringAVisitToAnotherWindow(t *testing.T) {
	eachAlgorithm(t, func(t *testing.T, a limit.Algorithm, d *storagetest.Storage) {
		p := start(d, a, 10)
		p.spend(1, 40)
		visit := []limit.Charge{{Limiter: &p.limiter, Key: limit.Key{Lo: 1}, Quota: limit.Quota{Events: 2, Window: time.Millisecond}, Cost: 2}}
		for range 2 {
			time.Sleep(3 * time.Millisecond)
			if !limit.Take(clock.Now(), visit) {
				t.Errorf("algorithm %d: the visit got %+v", a, visit[0].Result)
			}
		}
		p.save(t)
		start(d, a, 10).wantLeft(t, 1, 56)
	})
}

func TestAFolderGoesOnceNothingInItCounts(t *testing.T) {
	for _, module := range storagetest.Modules {
		d, folders := storagetest.New(module), map[string]Kept{}
		for _, identity := range []string{"in use", "removed", "rolling", "damaged"} {
			p := start(newDisk(), map[bool]limit.Algorithm{true: limit.SlidingWindow, false: limit.FixedWindow}[identity == "rolling"], 10)
			p.keep(d, identity)
			p.spend(1, 5)
			p.Flush()
			folders[identity] = p.Tables[0]
		}
		d.Put(folders["damaged"].key+"/x.counts", "")
		for _, step := range []struct{ days, files int }{{0, 5}, {32, 4}, {61, 3}} {
			err := Tables{folders["in use"]}.clean(t.Context(), durable.Open(d), time.Now().AddDate(0, 0, step.days).UnixMicro())
			if len(d.All()) != step.files || err != nil {
				t.Errorf("%s: after %d days there are %d files, want %d: %v", module, step.days, len(d.All()), step.files, err)
			}
		}
	}
}

// This must never be edited. The files of version 1 are in integration/promises.
func TestARecordOfVersion2(t *testing.T) {
	const stored = record("\x00\x00\x00\x00\x00\x00\x00\x01\x00\x00\x00\x00\x00\x00\x00\x02\x00\x00\x00\x00\x00\x00\x00\x64\x01\x03" +
		"\x06\x08\x09\x02\x02" + "\x13\x0e\x10\x12\x02" + "\x27\x14\x16\x18\x00" + "\x3b\x1a")
	want := update{time: 100, algorithm: limit.PacedWindow, writer: 3, readUpTo: 4, Change: limit.Change{Spent: -5, Replaces: true, Saved: limit.Saved{
		Key: limit.Key{Hi: 1, Lo: 2}, Count: limit.Count{Start: 90, Window: 7, Events: 8, Extra: 9, Late: true},
		Others: []limit.Count{{Start: 80, Window: 10, Events: 11, Extra: 12}}, Log: []limit.Event{{At: 70, Cost: 13}},
	}}}
	if got, ok := stored.update(); !ok || !reflect.DeepEqual(got, want) || want.record() != stored {
		t.Errorf("it reads as %+v, and is written as %q", got, want.record())
	}
	for length := range len(stored) {
		if format.Valid(stored[:length]) {
			t.Errorf("its first %d bytes are valid", length)
		}
	}
}

func TestAMonthSurvivesAChangeOfTimeZone(t *testing.T) {
	p := start(newDisk(), limit.FixedWindow, 10)
	spendAt := func(zone string, at time.Time) int64 {
		p.limiter.Calendar, _ = calendar.In(zone)
		c := []limit.Charge{{Limiter: &p.limiter, Quota: limit.Quota{Events: 100, Window: calendar.Month}, Cost: 1}}
		limit.Take(at.UnixNano(), c)
		return c[0].Remaining
	}
	// In New York it is still the month before.
	first := time.Date(2100, 3, 1, 0, 0, 0, 0, time.UTC)
	got := []int64{spendAt("Asia/Tokyo", first), spendAt("America/New_York", first.AddDate(0, 0, 9)), spendAt("America/New_York", first.AddDate(0, 1, 1))}
	if !slices.Equal(got, []int64{99, 98, 99}) {
		t.Errorf("it had %v left", got)
	}
}

func TestARequestAllocatesNothingToSeeThatCountsAreRestored(t *testing.T) {
	if allocations := testing.AllocsPerRun(100, start(newDisk(), limit.FixedWindow, 10).Restore); allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}

func BenchmarkRestoreAMillionKeys(b *testing.B) {
	const keys = 1_000_000
	d := newDisk()
	p := start(d, limit.FixedWindow, keys)
	for range keys {
		p.spend(rand.Uint64(), 1)
	}
	p.Flush()
	for b.Loop() {
		if got := start(d, limit.FixedWindow, keys).limiter.Buckets.Len(); got != keys {
			b.Fatalf("%d keys came back", got)
		}
	}
}

// The compressor's channels must not belong to the clock of one test.
func init() { _, _, _ = format.Decode(format.Encode([]record{""})) }

func TestALinkToAStoreIsSavedWithItsCounts(t *testing.T) {
	u := update{algorithm: limit.FixedWindow, time: 1, writer: 2}
	u.Copied, u.Link = true, limit.Link{Stamp: limit.Stamp{Born: 1, Edits: 2}, Local: 3, Debt: limit.Debt{ID: 4, Edits: 5, Amount: 6, Paid: 7}}
	r := u.record()
	if read, ok := r.update(); !ok || !reflect.DeepEqual(read, u) || r[headBytes-2] != 2 || !strings.HasSuffix(string(r), "\x02\x04\x06\x08\x0a\x0c\x0e") {
		t.Errorf("the record %q reads as %+v", r, read)
	}
}

func TestOfTwoNodesCopiesTheLaterOneIsRestored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDisk()
		a, b := start(d, limit.FixedWindow, 10), start(d, limit.FixedWindow, 10)
		// The node with the older copy saves last.
		for i, p := range []*process{a, b} {
			stored := limit.Stored{Stamp: limit.Stamp{Born: 1, Edits: int64(9 - i)}}
			stored.Key.Lo, stored.Count = 1, limit.Count{Start: time.Now().UnixMicro(), Window: time.Hour.Microseconds(), Events: int64(9 - i)}
			p.limiter.Buckets.Adopt(clock.Now(), 0, &stored, nil)
			p.save(t)
		}
		start(d, limit.FixedWindow, 10).wantLeft(t, 1, 91)
	})
}
