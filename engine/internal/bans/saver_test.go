package bans

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// folder is a storage in memory, which can stop working as a killed process does.
type folder struct {
	mu      sync.Mutex
	name    string
	files   map[string][]byte
	written int
	// failIn counts down the changes until all fail, unless it is zero.
	failIn int
}

func newFolder(name string) *folder { return &folder{name: name, files: map[string][]byte{}} }

func (f *folder) Location() string { return f.name }

func (f *folder) List(context.Context) ([]string, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Collect(maps.Keys(f.files)), nil
}

func (f *folder) Load(_ context.Context, name string) ([]byte, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if content, ok := f.files[name]; ok {
		return content, nil
	}
	return nil, fs.ErrNotExist
}

func (f *folder) Store(_ context.Context, name string, content []byte) error {
	return f.change(func() { f.files[name], f.written = content, f.written+len(content) })
}

func (f *folder) Delete(_ context.Context, name string) error {
	return f.change(func() { delete(f.files, name) })
}

func (f *folder) change(apply func()) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.failIn == 1 {
		return errors.New("the disk is gone")
	}
	f.failIn = max(f.failIn-1, 0)
	apply()
	return nil
}

func started(t testing.TB, f *folder) *saver {
	t.Helper()
	s := &saver{table: NewTable()}
	if err := s.load(t.Context(), f, at(0)); err != nil {
		t.Fatal(err)
	}
	return s
}

func (s *saver) round(t testing.TB, f *folder) error {
	return errors.Join(s.save(t.Context(), f), s.tidy(t.Context(), f))
}

func fill(table *Table, from, to int) {
	for n := from; n < to; n++ {
		table.Impose(at(0), probe(n), terms, 0)
	}
}

func wantRestored(t *testing.T, s *saver, f *folder) {
	t.Helper()
	if got := started(t, f).table; !slices.Equal(contents(got), contents(s.table)) {
		t.Fatalf("a restart finds %d records, and not the %d that there were", got.Len(), s.table.Len())
	}
}

func TestOneMoreBanIsOneSmallWrite(t *testing.T) {
	manyRecords(t)
	f := newFolder("a")
	s := started(t, f)
	fill(s.table, 0, 20_000)
	_ = s.round(t, f)
	whole := f.written
	for n := range 200 {
		fill(s.table, 20_000+n, 20_001+n)
		_ = s.round(t, f)
	}
	if added := f.written - whole; added > 200*200 || len(f.files) > 10+maxSmallFiles {
		t.Errorf("200 bans wrote %d bytes, and there are %d files", added, len(f.files))
	}
	wantRestored(t, s, f)
}

func TestAKillWhileTidyingLosesNothing(t *testing.T) {
	manyRecords(t)
	for survives := 1; survives < 8; survives++ {
		f := newFolder("a")
		s := started(t, f)
		for round := range 6 {
			for n := range batchRecords {
				s.table.Impose(at(time.Duration(round)*8*day), probe(n), terms, 0)
			}
			_ = s.save(t.Context(), f)
		}
		fill(s.table, -1, 0)
		s.table.Lift(at(0), s.table.Of(probe(-1).Key)[0])
		_ = s.save(t.Context(), f)
		f.failIn = survives
		if s.rewrite(t.Context(), f) == nil {
			t.Fatal("the kill came too late")
		}
		wantRestored(t, s, f)
	}
}

func TestDeadRecordsDoNotPileUp(t *testing.T) {
	manyRecords(t)
	f := newFolder("a")
	s := started(t, f)
	for round := range 30 {
		for n := range batchRecords {
			s.table.Impose(at(time.Duration(round)*8*day), probe(n), terms, 0)
		}
		if _ = s.round(t, f); len(f.files) > 7 {
			t.Fatalf("%d files hold one file's worth of bans", len(f.files))
		}
	}
	wantRestored(t, s, f)
}

func TestStorageThatComesBackOrChangesGetsEverything(t *testing.T) {
	f := newFolder("a")
	s := started(t, f)
	for _, count := range []int{10, maxBacklog + 1} {
		if count > 10 && testing.Short() {
			break
		}
		f.failIn = 1
		if fill(s.table, 0, count+10); s.round(t, f) == nil {
			t.Fatal("a failure goes unreported")
		}
		f.failIn = 0
		_ = s.round(t, f)
		wantRestored(t, s, f)
	}
	other := newFolder("b")
	_ = errors.Join(s.load(t.Context(), other, at(0)), s.round(t, other))
	wantRestored(t, s, other)
}

func TestDeletedFilesAreWrittenAgainEvenIfABanCameBeforeTheReload(t *testing.T) {
	f := newFolder("a")
	s := started(t, f)
	fill(s.table, 0, 3)
	_ = s.round(t, f)
	clear(f.files)
	fill(s.table, 3, 4)
	if err := errors.Join(s.round(t, f), s.load(t.Context(), f, at(0)), s.round(t, f)); err != nil {
		t.Fatal(err)
	}
	wantRestored(t, s, f)
}

func TestProcessesThatShareStorageKeepEachOthersBans(t *testing.T) {
	manyRecords(t)
	f := newFolder("a")
	a := started(t, f)
	fill(a.table, 0, 1)
	_ = a.round(t, f)
	b := started(t, f)
	for n := 1; n < 101; n++ {
		fill(a.table, n, n+1)
		fill(b.table, 100+n, 101+n)
		if err := errors.Join(a.round(t, f), b.round(t, f), b.rewrite(t.Context(), f)); err != nil {
			t.Fatal(err)
		}
	}
	if got := started(t, f).table.Len(); got != 201 {
		t.Errorf("%d of 201 bans are left", got)
	}
}

func TestAFileThatCannotBeReadIsReportedAndKept(t *testing.T) {
	sound := encodeBatch([]record{version1.record()})
	flipped := slices.Clone(sound)
	flipped[len(flipped)-10] ^= 1
	for content, want := range map[string]string{
		"":                           "does not start as",
		batchHeader:                  "does not start as",
		string(sound[:len(sound)-5]): "is damaged",
		string(flipped):              "is damaged",
		"caddy-guard bans 3\nnew":    "upgrade this node",
		string(encodeBatch([]record{version1.record()[:30]})): "record 1 is damaged",
	} {
		f := newFolder("a")
		first := started(t, f)
		fill(first.table, 0, 3)
		_ = first.round(t, f)
		f.files["odd.bans"] = []byte(content)
		s := started(t, f)
		_ = s.rewrite(t.Context(), f)
		if _, kept := f.files["odd.bans"]; !kept || s.table.Len() != 3 || !strings.Contains(s.damage(), want) || !strings.Contains(s.damage(), "odd.bans") {
			t.Errorf("%q: kept is %v, %d bans hold, and the problem is %q", content, kept, s.table.Len(), s.damage())
		}
	}
}
