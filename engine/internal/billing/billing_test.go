package billing

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"maps"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/calendar"
	"github.com/caddyguard/caddy-guard/engine/internal/durable"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/engine/internal/redisstore"
	"github.com/caddyguard/caddy-guard/internal/redistest"
	"github.com/caddyguard/caddy-guard/internal/storagetest"
)

var quiet = slog.New(slog.DiscardHandler)

func monthly() *Periods { return &Periods{Calendar: new(calendar.Calendar), Window: calendar.Month} }

func thisMonth() *Period { return monthly().At(time.Now().UnixMicro()) }

func usedIn(b *Book) map[limit.Key]int64 {
	b.Enter(nowMilli())
	list, used := b.List(Filter{}), map[limit.Key]int64{}
	for _, line := range list.Page(0, list.Len()) {
		used[line.Key] += line.Used()
	}
	return used
}

func TestPeriodsAreNamedInTheirZone(t *testing.T) {
	berlin, _ := calendar.In("Europe/Berlin")
	newYear := time.Date(2026, 12, 31, 23, 30, 5, 0, time.UTC).UnixMicro()
	for window, want := range map[time.Duration]string{
		calendar.Month: "2027-01 2026-12 2026-11 2026-10", calendar.Week: "2026-W53 2026-W52 2026-W51 2026-W50",
		24 * time.Hour: "2027-01-01 2026-12-31", time.Hour: "2027-01-01T00:00+01:00 2026-12-31T23:00+01:00", 2 * time.Second: "2027-01-01T00:30:04+01:00",
	} {
		if got := strings.Join((&Periods{Calendar: berlin, Window: window}).Kept(newYear), " "); !strings.HasPrefix(got, want) {
			t.Errorf("%v: %s, want %s", window, got, want)
		}
	}
	// The clocks go back that night.
	if got := (&Periods{Calendar: berlin, Window: time.Hour}).Kept(time.Date(2026, 10, 25, 1, 30, 0, 0, time.UTC).UnixMicro()); got[0] == got[1] {
		t.Errorf("a repeated hour has one name: %v", got)
	}
}

func TestFourPeriodsAreKeptAndListedMostFirst(t *testing.T) {
	b, periods := New("", 100), monthly()
	var now time.Time
	for month := range 6 {
		now = time.Date(2030, time.Month(1+month), 28, 0, 0, 0, 0, time.UTC)
		for k := range 3 {
			b.Jot(Note{Period: periods.At(now.UnixMicro()), Key: limit.Key{Lo: uint64(k)}, Cost: int64(10*month + k + 1)})
		}
		b.Enter(now.UnixMilli())
	}
	list := b.List(Filter{})
	// Later events must not move the rows of a list that is being read.
	b.Jot(Note{Period: periods.At(now.UnixMicro()), Cost: 1000})
	b.Enter(now.UnixMilli())
	var got []string
	for from := 0; from < list.Len(); from += 5 {
		for _, line := range list.Page(from, 5) {
			got = append(got, fmt.Sprint(line.Period[5:], ":", line.Used()))
		}
	}
	if want := "06:53 06:52 06:51 05:43 05:42 05:41 04:33 04:32 04:31 03:23 03:22 03:21"; strings.Join(got, " ") != want {
		t.Errorf("got %v, want %s", got, want)
	}
}

func TestPagesInAnyOrderAreThoseOfOneSortedList(t *testing.T) {
	b, period, random := New("", 5000), thisMonth(), rand.New(rand.NewPCG(1, 0))
	for range 3000 {
		b.Jot(Note{Period: period, Key: limit.Key{Hi: random.Uint64()}, Cost: 1 + random.Int64N(20)})
	}
	used := usedIn(b)
	for _, f := range []Filter{{}, {Matches: func(k limit.Key, _ Terms) bool { return k.Hi%3 == 0 }}} {
		want := slices.SortedFunc(maps.Keys(used), func(x, y limit.Key) int { return cmp.Or(cmp.Compare(used[y], used[x]), cmp.Compare(x.Hi, y.Hi)) })
		want = slices.DeleteFunc(want, func(k limit.Key) bool { return f.Matches != nil && !f.Matches(k, Terms{}) })
		list := b.List(f)
		if list.Page(0, 10); list.Len() != len(want) || cap(list.stretch) > 40 {
			t.Errorf("it has %d of %d lines, and holds %d for a page of 10", list.Len(), len(want), cap(list.stretch))
		}
		for from, turn := 0, 0; turn < 300; turn++ {
			most := 1 + random.IntN(60)
			var got []limit.Key
			for _, line := range list.Page(from, most) {
				got = append(got, line.Key)
			}
			if !slices.Equal(got, want[min(from, len(want)):min(from+most, len(want))]) {
				t.Fatalf("the %d lines from %d are %v", most, from, got)
			}
			from += most
			if random.IntN(20) == 0 {
				from = random.IntN(len(want))
			}
		}
	}
}

func TestEarlierCountsAreAdoptedHoweverLateTheyAreRead(t *testing.T) {
	customer, counts := limit.Key{Hi: 1}, map[limit.Key]int64{}
	k := Kept{
		Book: New("quota", 10), At: &durable.Place{Storage: durable.Open(storagetest.New(storagetest.Plain)), Log: quiet},
		Counted:        func() (*Period, iter.Seq2[limit.Key, int64]) { return thisMonth(), maps.All(counts) },
		CountsRestored: func() bool { return len(counts) > 0 },
	}
	k.Jot(Note{Period: thisMonth(), Key: customer, Cost: 2})
	if k.CatchUp(t.Context()) == nil {
		t.Error("a list without the counts passes for whole")
	}
	Books{k}.Flush(true)
	counts[customer] = 10
	if problems, used := k.CatchUp(t.Context()), usedIn(k.Book)[customer]; problems != nil || used != 10 {
		t.Errorf("it has used %d: %v", used, problems)
	}
}

func TestAListIsNotWholeWhileTheStoreIsFull(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, redistest.Options{})
	log := openLog(t, server, "quota")
	serving, asked := Kept{Book: New("", 10), Fleet: log}, Kept{Book: New("", 10), Fleet: log}
	asked.CatchUp(t.Context()) // it connects while there is room
	serving.Jot(Note{Period: thisMonth(), Cost: 3})
	for _, maxMemory := range []string{"1", "0"} {
		server.Do("CONFIG", "SET", "maxmemory", maxMemory)
		Books{serving}.Flush(true)
		problems, full := asked.CatchUp(t.Context()), maxMemory == "1"
		if used := usedIn(asked.Book); (problems != nil) != full || (used[limit.Key{}] == 3) == full {
			t.Errorf("with maxmemory %s it lists %v, and says %v", maxMemory, used, problems)
		}
	}
}

func TestAFloodIsSummedAndLeavesRoomForCustomers(t *testing.T) {
	b, period := New("", 100), thisMonth()
	early, late := limit.Key{Hi: 1}, limit.Key{Hi: 2}
	b.Jot(Note{Period: period, Key: early, Cost: 1})
	b.Enter(nowMilli())
	for k := range 10_000 {
		b.Jot(Note{Period: period, Key: limit.Key{Lo: uint64(k)}, Cost: 1})
	}
	b.Enter(nowMilli())
	b.Jot(Note{Period: period, Key: early, Cost: 6})
	b.Jot(Note{Period: period, Key: late, Cost: 9, Notable: true})
	if used := usedIn(b); len(used) != 102 || used[early] != 7 || used[late] != 9 || used[Others] != 10_000-99 {
		t.Errorf("%d rows, of which the customers have %d and %d, and the others %d", len(used), used[early], used[late], used[Others])
	}
}

// flakyLog loses the answer to some appends, which the server has carried out or not.
type flakyLog struct {
	redisstore.Log
	random *rand.Rand
}

func (l flakyLog) Append(ctx context.Context, batch []byte, bytes int) error {
	switch l.random.IntN(8) {
	case 0:
		return errors.New("it was not sent")
	case 1:
		return errors.Join(l.Log.Append(ctx, batch, bytes), errors.New("no answer came"))
	}
	return l.Log.Append(ctx, batch, bytes)
}

func openLog(t *testing.T, server *redistest.Server, name string) redisstore.Log {
	store, err := redisstore.New("default", redisstore.Options{URL: server.URL(), Timeout: 30 * time.Second}, quiet)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(store.Close)
	return store.Log(name)
}

// Nodes restart, leave and join the store, and lose it or their storage. Two of them share a storage.
func TestEveryNodeEndsWithWhatWasServed(t *testing.T) {
	t.Parallel()
	server, period, ctx := redistest.Start(t, redistest.Options{}), thisMonth(), t.Context()
	for seed := range uint64(6) {
		random, log := rand.New(rand.NewPCG(seed, 0)), openLog(t, server, fmt.Sprint(seed))
		shared := storagetest.New(storagetest.Plain)
		storages := []*storagetest.Storage{shared, shared, storagetest.New(storagetest.Plain)}
		nodes, served, labels := make([]Kept, len(storages)), map[limit.Key]int64{}, map[limit.Key]string{}
		start := func(i int) {
			nodes[i] = Kept{Book: New("quota", 1000), At: &durable.Place{Storage: durable.Open(storages[i]), Log: quiet}}
			nodes[i].log.Restore(nodes[i].At)
		}
		for i := range nodes {
			start(i)
		}
		for range 400 {
			i := random.IntN(len(nodes))
			switch node := nodes[i]; random.IntN(20) {
			case 0:
				Books{node}.Flush(true)
				start(i)
			case 1:
				server.Do("FLUSHALL")
			case 2:
				// A running node writes again what it knows, which is all once it has read its neighbour's.
				node.CatchUp(ctx)
				storages[i].Clear()
				Books{node}.Flush(true)
			case 3, 4, 5, 6:
				node.Enter(nowMilli())
				_ = node.exchange(ctx, flakyLog{log, random}, time.Now()) // a failure is the point
			default:
				k, cost := limit.Key{Hi: random.Uint64N(80)}, 1+random.Int64N(1e9)
				served[k], labels[k] = served[k]+cost, fmt.Sprint("customer ", k.Hi)
				node.Jot(Note{Period: period, Key: k, Cost: cost, Terms: Terms{Label: labels[k]}})
			}
		}
		for range 3 {
			for _, node := range nodes {
				node.Enter(nowMilli())
				if err := node.exchange(ctx, log, time.Now()); err != nil {
					t.Fatal(err)
				}
			}
		}
		for i, node := range nodes {
			if used := usedIn(node.Book); !maps.Equal(used, served) {
				t.Fatalf("seed %d, node %d:\n got %v\nwant %v", seed, i, used, served)
			}
			for k, want := range labels {
				if row, _ := node.Latest(k); row.Label != want {
					t.Fatalf("seed %d, node %d: the label is %q, want %q", seed, i, row.Label, want)
				}
			}
		}
	}
}

func TestTheLogOfAStoreStaysNearTheSizeOfTheBook(t *testing.T) {
	t.Parallel()
	server, period, now := redistest.Start(t, redistest.Options{}), thisMonth(), time.Now()
	log, b := openLog(t, server, "quota"), New("", 1000)
	const rounds = 100
	for range rounds {
		for k := range 500 {
			b.Jot(Note{Period: period, Key: limit.Key{Lo: uint64(k)}, Cost: 1})
		}
		now = now.Add(readEvery)
		b.Enter(now.UnixMilli())
		if err := b.exchange(t.Context(), log, now); err != nil {
			t.Fatal(err)
		}
		server.Do("DEL", "guard:v1:log:{quota}claim") // its minute has passed
	}
	newcomer := New("", 1000)
	bytes, err := newcomer.read(t.Context(), log, now)
	if used := usedIn(newcomer); err != nil || bytes > 8*b.size()+slackBytes || len(used) != 500 || slices.Min(slices.Collect(maps.Values(used))) != rounds {
		t.Errorf("the log has %d bytes for a book of %d, and gives %d keys: %v", bytes, b.size(), len(used), err)
	}
}

func TestARemovedLimitersUsageGoesWithItsLastPeriod(t *testing.T) {
	storage := storagetest.New(storagetest.Plain)
	k := Kept{Book: New("quota", 10), At: &durable.Place{Storage: durable.Open(storage), Log: quiet}}
	k.log.Restore(k.At)
	k.Jot(Note{Period: thisMonth(), Cost: 1})
	Books{k}.Flush(true)
	for _, days := range []int{88, 124} {
		if err := (Books{}).clean(t.Context(), k.At.Storage, time.Now().AddDate(0, 0, days)); err != nil || (len(storage.All()) > 0) != (days == 88) {
			t.Errorf("after %d days there are %d files: %v", days, len(storage.All()), err)
		}
	}
}

// The bytes are those that row.go describes. A change needs a new version.
const storedRecord = "\x072030-01\x01\x02\x03" + "\x1f" + "\x00\x00\x00\x00\x00\x00\x00\x01\x00\x00\x00\x00\x00\x00\x00\x02" +
	"\x04acme\x03pro\x64\x0f\x05\x06\x07\x08"

func TestStoredRecordsKeepTheirLayout(t *testing.T) {
	want := Row{limit.Key{Hi: 1, Lo: 2}, Terms{"acme", "pro", 100, 7 * time.Microsecond, 5, true}, 6, []share{{7, 8}}}
	written := want.appendTo(heading{"2030-01", time.Microsecond, 2, 3}.appendTo(nil))
	if string(written) != storedRecord || !record(storedRecord).isValid() {
		t.Errorf("the record is %q", written)
	}
}

func FuzzValidRecordsCanBeMerged(f *testing.F) {
	f.Add(storedRecord)
	f.Fuzz(func(_ *testing.T, text string) {
		if b := New("", 1); record(text).isValid() {
			b.merge(0, []record{record(text)}, &b.unsaved)
			b.List(Filter{}).Page(0, 100)
		}
	})
}

// BenchmarkMillionKeys lists a period, and reports the memory of the book.
func BenchmarkMillionKeys(b *testing.B) {
	var before, after runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&before)
	book, period := New("", 1e6), thisMonth()
	for k := range 1_000_000 {
		book.Jot(Note{Period: period, Key: limit.Key{Hi: rand.Uint64()}, Cost: 1 + rand.Int64N(1000), Terms: Terms{Label: fmt.Sprint("cus_", k), Events: 1000, Window: calendar.Month}})
	}
	book.Enter(nowMilli())
	runtime.GC()
	runtime.ReadMemStats(&after)
	for b.Loop() {
		if book.List(Filter{}).Len() != 1e6 {
			b.Fatal("keys are missing")
		}
	}
	b.ReportMetric(float64(after.HeapAlloc-before.HeapAlloc)/1e6, "B/key")
}

// BenchmarkJot is what an event of one of 10,000 busy keys adds, with its part in entering the notes.
func BenchmarkJot(b *testing.B) {
	book, period := New("", 1e5), thisMonth()
	for i := uint64(0); b.Loop(); i++ {
		book.Jot(Note{Period: period, Key: limit.Key{Lo: i % 10_000}, Cost: 1, Terms: Terms{Label: "a customer"}})
		if i%10_000 == 0 {
			book.Enter(nowMilli())
		}
	}
}
