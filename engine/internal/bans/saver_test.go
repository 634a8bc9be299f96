package bans

import (
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/clock"
	"github.com/caddyguard/caddy-guard/engine/internal/durable"
	"github.com/caddyguard/caddy-guard/internal/storagetest"
)

// process is a keeper from its start.
type process struct {
	*Keeper
	at  durable.Place
	log strings.Builder
}

func started(storage *storagetest.Storage) *process {
	p := &process{Keeper: NewKeeper()}
	p.at = durable.Place{Storage: durable.Open(storage), Log: slog.New(slog.NewTextHandler(&p.log, nil))}
	p.Restore(Places{Log: p.at.Log, Storage: p.at.Storage})
	return p
}

// round saves and compacts. It needs a clock of the test's own.
func (p *process) round(t *testing.T) {
	p.saved.MoveTo(&p.at)
	p.saved.Tend(t.Context())
	synctest.Wait()
}

func (p *process) ban(from, to int) {
	for n := from; n < to; n++ {
		p.Impose(clock.Now(), probe(n), terms, 0)
	}
}

func fill(table *Table, from, to int) {
	for n := from; n < to; n++ {
		table.Impose(at(0), probe(n), terms, 0)
	}
}

func storedBytes(storage *storagetest.Storage) (sum int) {
	for _, content := range storage.All() {
		sum += len(content)
	}
	return sum
}

func (p *process) wantRestored(t *testing.T, storage *storagetest.Storage) {
	t.Helper()
	if got := started(storage); !slices.Equal(contents(got.Table), contents(p.Table)) {
		t.Fatalf("a restart finds %d records, and not the %d that there were", got.Len(), p.Len())
	}
}

func onItsOwnClock(t *testing.T, test func(*testing.T, *storagetest.Storage, *process)) {
	synctest.Test(t, func(t *testing.T) {
		storage := storagetest.New(storagetest.Plain)
		test(t, storage, started(storage))
	})
}

func TestOneMoreBanIsOneSmallWrite(t *testing.T) {
	manyRecords(t)
	onItsOwnClock(t, func(t *testing.T, storage *storagetest.Storage, p *process) {
		p.ban(0, 20_000)
		p.round(t)
		whole := storedBytes(storage)
		p.ban(20_000, 20_001)
		if p.round(t); storedBytes(storage) > whole+200 {
			t.Errorf("one ban wrote %d bytes", storedBytes(storage)-whole)
		}
		p.wantRestored(t, storage)
	})
}

func TestDeadRecordsDoNotPileUp(t *testing.T) {
	manyRecords(t)
	onItsOwnClock(t, func(t *testing.T, storage *storagetest.Storage, p *process) {
		for range 30 {
			time.Sleep(8 * day)
			p.ban(0, batchRecords)
			if p.round(t); len(storage.All()) > 7 {
				t.Fatalf("%d files hold one file's worth of bans", len(storage.All()))
			}
		}
		p.wantRestored(t, storage)

		time.Sleep(365 * day)
		for range shardCount {
			p.sweep(clock.Now())
		}
		if p.round(t); len(storage.All()) > 0 {
			t.Errorf("%d files are left of bans that are all forgotten", len(storage.All()))
		}
	})
}

func TestStorageThatComesBackGetsEverythingAndIsReportedOnce(t *testing.T) {
	for _, count := range []int{10, maxBacklog + 100} {
		if count > 10 && testing.Short() {
			break
		}
		onItsOwnClock(t, func(t *testing.T, storage *storagetest.Storage, p *process) {
			storage.Fail(errors.New("the disk is gone"))
			p.ban(0, 5)
			p.round(t)
			p.ban(5, count)
			p.round(t)
			if problems, _ := p.Problems(); len(problems) != 1 || !strings.Contains(p.Unsaved(), "the disk is gone") {
				t.Errorf("the problems are %q", problems)
			}
			storage.Fail(nil)
			p.round(t)
			p.wantRestored(t, storage)
			if log := p.log.String(); strings.Count(log, "not being kept") != 1 || strings.Count(log, "kept again") != 1 {
				t.Errorf("the log is:\n%s", log)
			}
		})
	}
}

func TestDeletedFilesAreWrittenAgainAndALiftedBanStaysLifted(t *testing.T) {
	onItsOwnClock(t, func(t *testing.T, storage *storagetest.Storage, p *process) {
		p.ban(0, 3)
		p.round(t)
		storage.Clear()
		p.ban(3, 4)
		p.Lift(clock.Now(), p.Of(probe(0).Key)[0])
		p.saved.Flush(true)
		p.wantRestored(t, storage)
	})
}

func TestAReloadReadsTheBansOfOtherProcesses(t *testing.T) {
	onItsOwnClock(t, func(t *testing.T, storage *storagetest.Storage, p *process) {
		other := started(storage)
		other.ban(0, 3)
		other.round(t)
		p.at.Storage = durable.Open(storage)
		if p.round(t); p.Len() != 3 {
			t.Errorf("it has %d of 3 bans", p.Len())
		}
	})
}

func TestARecordThatIsCutShortSpoilsItsBatch(t *testing.T) {
	if _, _, err := format.Decode(format.Encode([]record{version1.record()[:30]})); err == nil {
		t.Error("it was read")
	}
}

// The compressor's channels must not belong to the clock of one test.
func init() { _, _, _ = format.Decode(format.Encode([]record{""})) }
