package durable

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddyserver/certmagic"

	"github.com/caddyguard/caddy-guard/internal/storagetest"
)

var notes = &Format[string]{Name: "notes", Version: 2, Valid: func(r string) bool { return r != "invalid" }}

// set is contents whose records are only ever added.
type set struct {
	*Log[string]
	at       *Place
	mu       sync.Mutex
	has      map[string]bool
	unsaved  []string
	outdated bool
}

type setContents struct{ *set }

func (s setContents) Restore(read Reader[string]) error {
	return read(func(records []string) {
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, r := range records {
			s.has[r] = true
		}
	})
}

func (s setContents) Unsaved(all bool) iter.Seq[[]string] {
	s.mu.Lock()
	defer s.mu.Unlock()
	records := s.unsaved
	if s.unsaved = nil; all {
		records = slices.Collect(maps.Keys(s.has))
	}
	return slices.Values([][]string{records})
}

func (s setContents) Outdated(Size) bool { return s.outdated }

func (s setContents) Compact(read Reader[string]) (iter.Seq[string], error) {
	err := s.Restore(read)
	return slices.Values(s.sorted()), err
}

func placeIn(backend Backend) *Place { return &Place{Open(backend), slog.New(slog.DiscardHandler)} }

// start is a process that begins.
func start(backend Backend) *set {
	s := &set{has: map[string]bool{}, at: placeIn(backend)}
	s.Log = NewLog("guard/notes", notes, setContents{s})
	s.Restore(s.at)
	return s
}

func (s *set) add(records ...string) *set {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range records {
		s.has[r], s.unsaved = true, append(s.unsaved, r)
	}
	return s
}

func (s *set) sorted() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Sorted(maps.Keys(s.has))
}

// round is [Log.Tend] in the foreground.
func (s *set) round(ctx context.Context) error {
	s.MoveTo(s.at)
	if err := s.save(true); err != nil {
		return err
	}
	return s.compact(ctx, s.at.Storage)
}

func (s *set) mustRound(t *testing.T) {
	t.Helper()
	if err := s.round(t.Context()); err != nil {
		t.Fatal(err)
	}
}

func wantRestored(t *testing.T, backend Backend, want []string) {
	t.Helper()
	restarted := start(backend)
	if got := restarted.sorted(); !slices.Equal(got, want) || restarted.Problem() != "" {
		t.Fatalf("a restart finds %d records, and not the %d that there were; the problem is %q", len(got), len(want), restarted.Problem())
	}
}

func random(records, length int) (all []string) {
	for range records {
		record := make([]byte, length)
		_, _ = rand.Read(record)
		all = append(all, string(record))
	}
	return all
}

// eachBackend runs a test on the real file storage, and on a stand-in for each module.
func eachBackend(t *testing.T, test func(t *testing.T, fresh func() Backend)) {
	t.Run("files", func(t *testing.T) { test(t, func() Backend { return &certmagic.FileStorage{Path: t.TempDir()} }) })
	for _, module := range storagetest.Modules {
		t.Run(cmp.Or(string(module), "plain"), func(t *testing.T) { test(t, func() Backend { return storagetest.New(module) }) })
	}
}

func keysIn(t *testing.T, backend Backend, folder string) []string {
	t.Helper()
	keys, err := Open(backend).list(t.Context(), folder)
	if err != nil {
		t.Fatal(err)
	}
	return keys
}

func TestALogComesBackWhole(t *testing.T) {
	eachBackend(t, func(t *testing.T, fresh func() Backend) {
		backend := fresh()
		// These share a prefix with the folder, or lie below it.
		for _, key := range []string{"guard/notes2/x.notes", "guard/notes.notes", "guard/notes/old/x.notes", "guard/notes/README"} {
			_ = backend.Store(t.Context(), key, notes.Encode([]string{"a neighbour's"}))
		}
		s := start(backend)
		s.add(random(5000, 1000)...).mustRound(t)
		for n := range 3 * maxSmallFiles {
			s.add(fmt.Sprint(n)).mustRound(t)
		}
		if files := len(keysIn(t, backend, "guard/notes")); files > 25+maxSmallFiles || s.has["a neighbour's"] {
			t.Errorf("there are %d files, or another folder was read", files)
		}
		wantRestored(t, backend, s.sorted())
		s.outdated = true
		s.mustRound(t)
		wantRestored(t, backend, s.sorted())
	})
}

func TestWhatIsLostIsWrittenAgain(t *testing.T) {
	eachBackend(t, func(t *testing.T, fresh func() Backend) {
		backend := fresh()
		s := start(backend)
		s.add("a").mustRound(t)
		s.add("b").mustRound(t)
		_ = backend.Delete(t.Context(), "guard/notes/"+keysIn(t, backend, "guard/notes")[0])
		s.add("c").mustRound(t)
		wantRestored(t, backend, []string{"a", "b", "c"})

		// The next config has another storage, in which others have just merged their files.
		next := fresh()
		other := start(next).add("d")
		other.outdated = true
		other.mustRound(t)
		s.at = placeIn(next)
		s.mustRound(t)
		wantRestored(t, next, []string{"a", "b", "c", "d"})
	})
}

// countedFiles counts the listings of a file storage.
type countedFiles struct {
	certmagic.FileStorage
	listings atomic.Int32
}

func (f *countedFiles) List(ctx context.Context, folder string, recursive bool) ([]string, error) {
	f.listings.Add(1)
	return f.FileStorage.List(ctx, folder, recursive)
}

func TestManySavesListTheFilesSeldomAndStillNoticeALoss(t *testing.T) {
	backend := &countedFiles{FileStorage: certmagic.FileStorage{Path: t.TempDir()}}
	synctest.Test(t, func(t *testing.T) {
		s := start(backend)
		s.add("a").mustRound(t)
		before := backend.listings.Load()
		s.MoveTo(placeIn(backend)) // as a reload does
		for range 10 * spareChecks {
			s.Flush(false)
		}
		if listings := backend.listings.Load() - before; listings > 2*spareChecks {
			t.Errorf("the folder was listed %d times", listings)
		}
		_ = backend.Delete(t.Context(), "guard")
		s.checkedAt = s.checkedAt.Add(-checkEvery)
		s.Flush(false)
		wantRestored(t, backend, []string{"a"})
	})
}

func TestProcessesThatShareAFolderLoseNothing(t *testing.T) {
	eachBackend(t, func(t *testing.T, fresh func() Backend) {
		backend := fresh()
		var running sync.WaitGroup
		for node := range 3 {
			running.Go(func() {
				s := start(backend)
				for n := range 40 {
					s.outdated = n%10 == node
					_ = s.add(fmt.Sprint(node, n)).round(t.Context()) // it may lose every race to read, and then only saves
				}
			})
		}
		running.Wait()
		if got := len(start(backend).has); got != 120 {
			t.Errorf("%d of 120 records are left", got)
		}
	})
}

func TestAnotherProcessMergingFilesCausesNoRewrite(t *testing.T) {
	backend := storagetest.New(storagetest.Plain)
	s, other := start(backend), start(backend)
	s.add("a").mustRound(t)
	other.outdated = true
	other.mustRound(t)
	if s.mustRound(t); len(backend.All()) != 1 {
		t.Errorf("there are %d files", len(backend.All()))
	}
}

func TestAnOutageIsNeverTakenForAnEmptyFolder(t *testing.T) {
	for _, module := range storagetest.Modules {
		backend := storagetest.New(module)
		start(backend).add("a").mustRound(t)
		backend.Fail(errors.New("no route to host"))
		s := start(backend).add("b")
		if s.round(t.Context()) == nil || !strings.Contains(s.Problem(), "notes cannot be kept in guard/notes") {
			t.Errorf("%s: the problem is %q", module, s.Problem())
		}
		backend.Fail(nil)
		if s.mustRound(t); !s.has["a"] || s.Problem() != "" {
			t.Errorf("%s: after the outage it has %q, and the problem %q", module, s.sorted(), s.Problem())
		}
		wantRestored(t, backend, []string{"a", "b"})
	}
}

func TestAKillWhileCompactingLosesNothingAndARetryLeavesNoCopy(t *testing.T) {
	for survives := range int32(8) {
		backend := storagetest.New(storagetest.Plain)
		s := start(backend)
		s.add(random(1000, 1000)...).mustRound(t)
		var changes atomic.Int32
		backend.SetFault(func(call, _ string) error {
			if (call == "Store" || call == "Delete") && changes.Add(1) > survives {
				return errors.New("the disk is gone")
			}
			return nil
		})
		s.outdated = true
		for range 3 {
			if s.round(t.Context()) == nil {
				t.Fatal("the kill came too late")
			}
		}
		wantRestored(t, backend, s.sorted())
		backend.SetFault(nil)
		s.outdated = false
		if s.mustRound(t); len(backend.All()) != 4 {
			t.Errorf("after %d changes and a retry there are %d files", survives, len(backend.All()))
		}
		wantRestored(t, backend, s.sorted())
	}
}

func TestAFileThatCannotBeReadIsReportedAndKept(t *testing.T) {
	const odd = "guard/notes/odd.notes"
	sound := string(notes.Encode([]string{"some record"}))
	for content, want := range map[string]string{
		"":                         "does not start as",
		"caddy-guard notes 2\n":    "does not start as",
		"caddy-guard notes 3\nnew": "upgrade this node",
		sound[:len(sound)-5]:       "is damaged",
		strings.Replace(sound, "some", "same", 1):      "is damaged",
		string(notes.Encode([]string{"a", "invalid"})): "record 2 is damaged",
		"dangling": "has no content",
	} {
		synctest.Test(t, func(t *testing.T) {
			backend := storagetest.New(storagetest.Redis).Put(odd, content)
			backend.SetFault(func(call, key string) error {
				if content == "dangling" && key == odd && call == "Load" {
					return fs.ErrNotExist
				}
				return nil
			})
			start(backend).add("b").mustRound(t)
			s := start(backend)
			s.outdated = true
			s.mustRound(t)
			if _, kept := backend.All()[odd]; !kept || len(s.has) != 1 || !strings.Contains(s.Problem(), want) || !strings.Contains(s.Problem(), odd) {
				t.Errorf("%q: kept is %v, it has %q, and the problem is %q", content, kept, s.sorted(), s.Problem())
			}
			backend.With(func(v storagetest.Values) { v.Remove(odd) })
			if s.mustRound(t); s.Problem() != "" {
				t.Errorf("%q: once it is deleted the problem is %q", content, s.Problem())
			}
		})
	}
}

func TestAFileOfAnEarlierVersionIsRewritten(t *testing.T) {
	earlier := Format[string]{Name: "notes", Version: 1}
	backend := storagetest.New(storagetest.Plain).Put("guard/notes/x.notes", string(earlier.Encode([]string{"a"})))
	start(backend).mustRound(t)
	for key, value := range backend.All() {
		if !strings.HasPrefix(value, "caddy-guard notes 2\n") {
			t.Errorf("%s is %.20q", key, value)
		}
	}
	wantRestored(t, backend, []string{"a"})
}

func TestADocumentOfAnySizeComesBack(t *testing.T) {
	eachBackend(t, func(t *testing.T, fresh func() Backend) {
		backend := fresh()
		d := Open(backend).Document("guard/sources/a/copy")
		if _, err := d.Load(t.Context()); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("a missing document gives %v", err)
		}
		large := []byte(random(1, 5<<20)[0])
		for _, value := range [][]byte{large[:10], large, large, large[:maxValue+1], large[:maxValue], large} {
			err := d.Store(t.Context(), value)
			if got, failure := d.Load(t.Context()); err != nil || failure != nil || !bytes.Equal(got, value) {
				t.Fatalf("%d bytes came back as %d: %v, %v", len(value), len(got), err, failure)
			}
			if keys := keysIn(t, backend, "guard/sources/a"); len(keys) > 2+len(value)/maxValue {
				t.Errorf("%d bytes take %d keys", len(value), len(keys))
			}
		}
		if folders, err := d.storage.Folders(t.Context(), "guard/sources"); err != nil || !slices.Equal(folders, []string{"a"}) {
			t.Errorf("the folders are %q: %v", folders, err)
		}
		err := errors.Join(d.Delete(t.Context()), d.Delete(t.Context()), d.storage.RemoveIfEmpty(t.Context(), "guard/sources/a"))
		if left := keysIn(t, backend, "guard/sources"); err != nil || len(left) > 0 {
			t.Errorf("deleting leaves %q: %v", left, err)
		}
	})
}

func TestASwapReplacesOnlyTheExpectedDocument(t *testing.T) {
	eachBackend(t, func(t *testing.T, fresh func() Backend) {
		d := Open(fresh()).Document("guard/overrides.json")
		first, _ := d.Swap(t.Context(), 0, []byte("a"))
		second, _ := d.Swap(t.Context(), 0, []byte("b"))
		value, revision, _ := d.Read(t.Context(), 0)
		if third, err := d.Swap(t.Context(), revision, []byte("c")); !first || second || string(value) != "a" || !third || err != nil {
			t.Errorf("the swaps gave %t, %t and %t, with %q between: %v", first, second, third, value, err)
		}
	})
}

func TestStorageThatHangsCostsOneWaitAndIsTriedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backend := storagetest.New(storagetest.S3)
		start(backend).add("a").mustRound(t)
		var calls atomic.Int32
		thaw := make(chan struct{})
		backend.SetFault(func(string, string) error { calls.Add(1); <-thaw; return nil })

		began := time.Now()
		s := start(backend).add("b")
		for range 5 {
			if _, err := s.at.Storage.Document("guard/other").Swap(t.Context(), 0, nil); err == nil {
				t.Error("a swap went through")
			}
			s.Flush(true)
		}
		if waited := time.Since(began); waited != Patience || !strings.Contains(s.Problem(), "did not answer") {
			t.Errorf("it waited %s, and the problem is %q", waited, s.Problem())
		}
		tend := func(rounds int) {
			for range rounds {
				s.Tend(t.Context())
				time.Sleep(time.Second)
			}
		}
		if tend(3600); calls.Load() > 2+maxProbes {
			t.Errorf("%d calls are stuck", calls.Load())
		}
		close(thaw)
		if tend(3); !slices.Equal(s.sorted(), []string{"a", "b"}) || s.Problem() != "" {
			t.Errorf("afterwards it has %q, and the problem %q", s.sorted(), s.Problem())
		}
		wantRestored(t, backend, []string{"a", "b"})
	})
}

func TestALockThatComesAfterItsCallerHasLeftIsGivenBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backend := &slowToLock{storagetest.New(storagetest.Plain)}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := Open(backend).Lock(ctx, "a"); err == nil {
			t.Error("it waited beyond its context")
		}
		time.Sleep(time.Minute)
		if _, err := Open(backend).Lock(t.Context(), "a"); err != nil {
			t.Error(err)
		}
	})
}

type slowToLock struct{ *storagetest.Storage }

func (s slowToLock) Lock(ctx context.Context, name string) error {
	time.Sleep(5 * time.Second)
	return s.Storage.Lock(context.WithoutCancel(ctx), name)
}

func FuzzDecode(f *testing.F) {
	f.Add(notes.Encode([]string{"a", "", "record"}))
	f.Fuzz(func(t *testing.T, batch []byte) {
		if records, _, err := notes.Decode(batch); err != nil && records != nil {
			t.Errorf("it gave %q with %v", records, err)
		}
	})
}

// The compressor's channels must not belong to the clock of one test.
func init() { _, _, _ = notes.Decode(notes.Encode([]string{""})) }
