package bans

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

const day = 24 * time.Hour

var (
	epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC).UnixNano()
	terms = Terms{Durations: []time.Duration{time.Hour, day, 7 * day}, Forget: 2 * day}
)

func at(d time.Duration) int64 { return epoch + int64(d) }

// probe is the offence of the nth IPv4 client.
func probe(n int) Ban {
	k := limit.Key{Lo: 0xffff<<32 | uint64(0x0b000000+n)}
	return Ban{Scope: Scope{Policy: "trap", Bits: 32, Everywhere: true}, Key: k, Bucket: k, Client: addressOf(k), Reason: "trap", Host: "example.com", Path: "/.env"}
}

func left(t *Table, now int64, n int) time.Duration {
	for _, running := range t.Find(now, probe(n).Key, nil) {
		return running.Left
	}
	return 0
}

func contents(t *Table) []record { return slices.Sorted(encoded(t.All())) }

// manyRecords marks a long test that has one goroutine, and so no race to find.
func manyRecords(t *testing.T) {
	if testing.Short() {
		t.Skip("it takes many records")
	}
	t.Parallel()
}

func TestBansGrowAndAreForgotten(t *testing.T) {
	table := NewTable()
	for _, step := range []struct {
		story   string
		at      time.Duration
		offence int
		left    time.Duration
	}{
		{"the first offence", 0, 1, time.Hour},
		{"a request during the ban", 40 * time.Minute, 1, 20 * time.Minute},
		{"the second", time.Hour, 2, day},
		{"the third", 3 * day, 3, 7 * day},
		{"the last duration repeats", 12*day - time.Second, 4, 7 * day},
		{"forgotten two days after its end", 21 * day, 1, time.Hour},
	} {
		b, _ := table.Impose(at(step.at), probe(1), terms, 0)
		if got := left(table, at(step.at), 1); b.Offence != step.offence || got != step.left {
			t.Errorf("%s: offence %d with %s left, want %d with %s", step.story, b.Offence, got, step.offence, step.left)
		}
	}
	if left(table, at(0), 2) != 0 {
		t.Error("a bystander is banned")
	}
}

func TestLiftingForgetsAndAPardonDoesNot(t *testing.T) {
	for want, end := range map[int]func(*Table, int64, Ban) bool{1: (*Table).Lift, 2: (*Table).Pardon} {
		table := NewTable()
		first, _ := table.Impose(at(0), probe(1), terms, 0)
		second, _ := table.Impose(at(time.Hour), probe(1), terms, 0)
		if end(table, at(time.Hour), first) || !end(table, at(time.Hour), second) || left(table, at(time.Hour), 1) != 0 {
			t.Fatal("only the running ban should have ended")
		}
		if next, _ := table.Impose(at(time.Hour), probe(1), terms, 0); next.Offence != want {
			t.Errorf("the next offence is %d, want %d", next.Offence, want)
		}
	}
}

func TestAnOldCopyDoesNotBringBackALiftedBan(t *testing.T) {
	table := NewTable()
	long, _ := table.Impose(at(0), probe(1), Terms{Durations: []time.Duration{30 * day}}, 0)
	table.Lift(at(time.Minute), long)
	table.Impose(at(time.Hour), probe(1), terms, 0)
	history, _ := table.unsaved.take()
	restarted := NewTable()
	for _, r := range slices.Backward(history) {
		restarted.merge(restarted.Wall(at(10*day)), r, 0)
	}
	if got := left(restarted, at(10*day), 1); got != 0 {
		t.Errorf("the ban is back, with %s left", got)
	}
}

func TestCopiesAgreeInAnyOrder(t *testing.T) {
	manyRecords(t)
	random := rand.New(rand.NewPCG(1, 2))
	nodes := []*Table{NewTable(), NewTable(), NewTable()}
	var history []record
	for step := range 3000 {
		node, now := nodes[random.IntN(3)], at(time.Duration(step/4)*time.Minute)
		if b, _ := node.Impose(now, probe(random.IntN(20)), terms, 0); random.IntN(3) == 0 {
			node.Lift(now, b)
		}
		changes, _ := node.unshared.take()
		history = append(history, changes...)
	}
	for _, node := range nodes {
		for _, i := range random.Perm(len(history)) {
			node.merge(node.Wall(at(0)), history[i], 0)
		}
		if !slices.Equal(contents(node), contents(nodes[0])) {
			t.Fatal("two nodes differ")
		}
	}
}

func TestAFullTableDropsWhatMattersLeast(t *testing.T) {
	manyRecords(t)
	table := NewTable()
	table.capacity = 20_000
	impose := func(from, to int, now int64, length time.Duration, shadow bool) {
		for n := from; n < to; n++ {
			b := probe(n)
			b.Shadow = shadow
			table.Impose(now, b, Terms{Durations: []time.Duration{length}, Forget: day}, 0)
		}
	}
	running := func(from, to int) (count int) {
		for n := from; n < to; n++ {
			if left(table, at(time.Hour), n) > 0 {
				count++
			}
		}
		return count
	}
	impose(0, 2000, at(0), 7*day, false)
	impose(2000, 11_000, at(0), time.Minute, false)
	impose(11_000, 20_000, at(0), 30*day, true)
	impose(20_000, 26_000, at(time.Hour), time.Hour, false)
	if got := running(0, 2000) + running(20_000, 26_000); got != 8000 || table.Displaced() != 0 {
		t.Errorf("%d of 8000 running bans are left beside ended ones", got)
	}
	impose(26_000, 60_000, at(time.Hour), time.Hour, false)
	if got := running(0, 2000); got != 2000 || table.Len() > 20_000 || table.Displaced() == 0 {
		t.Errorf("a flood of short bans left %d of 2000 long ones, in %d records", got, table.Len())
	}
	for range shardCount / shardsPerSweep {
		table.sweep(at(40 * day))
	}
	if table.Len() != 0 || len(contents(table)) != 0 {
		t.Errorf("%d records are never reclaimed", table.Len())
	}
}

func TestPagesAndCounts(t *testing.T) {
	table := NewTable()
	for n := range 1000 {
		table.Impose(at(time.Duration(n/10)*time.Second), probe(n), terms, 0)
	}
	now, scope := at(time.Hour+9*time.Second), probe(0).Scope
	if early, late := table.Count(at(0))[scope], table.Count(now)[scope]; early != 1000 || late != 900 {
		t.Errorf("the counts are %d and %d, want 1000 and 900", early, late)
	}
	var listed []Ban
	for after := (*Position)(nil); ; {
		page, _, rest := Page(table.WalkRunning(now, nil), after, 64)
		if newest := table.Newest(now, after, 64, always); !slices.Equal(newest, page) {
			t.Fatalf("after %d bans, the page that counts and the one that does not differ", len(listed))
		}
		if listed = append(listed, page...); rest == 0 {
			break
		}
		next, ok := ParsePosition(page[63].Position().String())
		if after = &next; !ok {
			t.Fatal("a position cannot be read back")
		}
		table.Impose(now, probe(5000+rest), terms, 0)
	}
	for i := 1; i < len(listed); i++ {
		if listed[i-1].Position().Compare(listed[i].Position()) >= 0 {
			t.Fatalf("ban %d is repeated or out of order", i)
		}
	}
	if len(listed) != 900 {
		t.Errorf("the pages have %d bans, want 900", len(listed))
	}
}

func TestWhatAClientSentIsKeptAsShortText(t *testing.T) {
	b := probe(1)
	b.Host, b.Path = strings.Repeat("é", 500), "/a\x1b[2J\n\xff\u202e"
	b, _ = NewTable().Impose(at(0), b, terms, 0)
	if len(b.Host) > maxHost || !utf8.ValidString(b.Host) || b.Path != "/a\ufffd[2J\ufffd\ufffd\ufffd" {
		t.Errorf("it keeps %q and %q", b.Host, b.Path)
	}
}

func TestFindingAllocatesNothing(t *testing.T) {
	table := NewTable()
	b, _ := table.Impose(at(0), probe(1), terms, 0)
	if allocations := testing.AllocsPerRun(100, func() { table.Find(at(0), b.Key, make([]Running, 0, 4)) }); allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}

// version1 is a ban with every field, as the first format has it.
var version1 = Ban{
	Scope: Scope{Policy: "scan", Bits: 64, Everywhere: true}, Key: limit.Key{Hi: 0x20010db8 << 32}, Bucket: limit.Key{Hi: 0xff << 56, Lo: 7},
	Client: netip.MustParseAddr("2001:db8::1"), Reason: "rate_limit", Rate: "10/m", Host: "a.example", Path: "/x", Offence: 2,
	Start: 1000, End: 1010, Retry: 1012, Forget: 1030, changed: 1001, keep: 1035,
}

func TestVersion1KeepsItsLayout(t *testing.T) {
	zeros := strings.Repeat("\x00", 11)
	stored := record("\x19\x40" + "\x20\x01\x0d\xb8\x00" + zeros + "\xff\x00\x00\x00" + zeros + "\x07" + "\x20\x01\x0d\xb8" + zeros + "\x01" +
		"\xd0\x0f\x02\x14\x04\x28\x0a\x04" + "\x08scan\x14rate_limit\x0810/m\x12a.example\x04/x")
	if got, ok := stored.ban(); !ok || got != version1 || version1.record() != stored {
		t.Errorf("read %+v, and wrote %q", got, version1.record())
	}
}

func FuzzRecord(f *testing.F) {
	f.Add(string(version1.record()))
	f.Fuzz(func(t *testing.T, data string) {
		if b, ok := record(data).ban(); ok {
			if again, _ := b.record().ban(); again != b {
				t.Errorf("%+v is read back as %+v", b, again)
			}
			var texts texts
			packed := b.pack(nil, &texts)
			if again := (cell{data: packed, texts: texts.all.String()}).ban(); again != b {
				t.Errorf("%+v is held as %+v", b, again)
			}
		}
	})
}
