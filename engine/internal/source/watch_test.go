package source

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestGoodReplacementsServeWithinOneInterval(t *testing.T) {
	for name, replace := range map[string]func(h *harness){
		"in place": func(h *harness) { h.write("two") },
		"rename": func(h *harness) {
			h.must(os.WriteFile(h.path+".new", []byte("two"), 0o600))
			h.must(os.Rename(h.path+".new", h.path))
		},
		"same size and time": func(h *harness) {
			before, err := os.Stat(h.path)
			h.must(err)
			h.write("two")
			h.must(os.Chtimes(h.path, time.Time{}, before.ModTime()))
		},
		"invisible to stat": func(h *harness) {
			h.write("two")
			stat, err := os.Stat(h.path)
			h.must(err)
			h.set.files[0].seen.stat, h.set.files[0].trustStat = stat, false
		},
		"briefly missing": func(h *harness) {
			h.must(os.Remove(h.path))
			h.pass(time.Second)
			h.write("two")
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := watching(t)
			replace(h)
			h.pass(interval)
			h.expect(state{serving: "two", successes: 1})
			h.pass(5 * interval)
			h.expect(state{serving: "two", successes: 1})
			if h.changes != 1 {
				t.Errorf("%d notifications", h.changes)
			}
		})
	}
}

func TestKubernetesSymlinkSwap(t *testing.T) {
	h := newHarness(t)
	dir := t.TempDir()
	publish := func(version string) {
		h.must(os.Mkdir(filepath.Join(dir, version), 0o700))
		h.must(os.WriteFile(filepath.Join(dir, version, "list"), []byte(version), 0o600))
		h.must(os.Symlink(version, filepath.Join(dir, "..data_tmp")))
		h.must(os.Rename(filepath.Join(dir, "..data_tmp"), filepath.Join(dir, "..data")))
	}
	publish("v1")
	h.path = filepath.Join(dir, "list")
	h.must(os.Symlink("..data/list", h.path))
	h.file = h.open(Watch{Interval: interval})
	h.pass(interval)
	publish("v2")
	h.pass(interval)
	h.expect(state{serving: "v2", successes: 1})
}

func TestBadReplacementsKeepTheLastGoodDataAndWarnOnce(t *testing.T) {
	for cause, replace := range map[string]func(h *harness){
		"no such file":      func(h *harness) { h.must(os.Remove(h.path)) },
		"is a directory":    func(h *harness) { h.must(os.Remove(h.path)); h.must(os.Mkdir(h.path, 0o700)) },
		"limit of 64 bytes": func(h *harness) { h.write(strings.Repeat("x", 65)) },
		"does not parse":    func(h *harness) { h.write("bad") },
		"parser bug":        func(h *harness) { h.write("panic") },
		"serves less":       func(h *harness) { h.write("poorer") },
	} {
		t.Run(cause, func(t *testing.T) {
			h := watching(t)
			replace(h)
			h.pass(10 * interval)
			h.expect(state{serving: "one", failures: 1, warnings: 1})
			if got := h.status().LastError; !strings.Contains(got, cause) || h.changes != 0 || h.parses > 2 {
				t.Errorf("error %q after %d notifications and %d parses", got, h.changes, h.parses)
			}
			h.must(os.RemoveAll(h.path))
			h.write("two three")
			h.pass(interval)
			h.expect(state{"two three", 1, 1, 1})
			if got := h.status(); got.LastError != "" || got.Entries != 2 {
				t.Errorf("after recovery: %+v", got)
			}
		})
	}
}

func TestGrowingFileIsTakenOnlyWhenItStops(t *testing.T) {
	h := watching(t)
	text := ""
	for range 20 {
		text += "w "
		h.write(text)
		h.pass(3 * time.Second)
	}
	h.expect(state{serving: "one", failures: 1, warnings: 1})
	h.pass(interval)
	h.expect(state{text, 1, 1, 1})
}

func TestChangeBetweenCheckAndReadIsRefused(t *testing.T) {
	h := watching(t)
	h.write("two")
	h.pass(time.Second)
	h.write("three")
	h.set.files[0].reload(h.now)
	h.pass(interval / 2)
	h.expect(state{serving: "one", failures: 1, warnings: 1})
	h.pass(interval)
	h.expect(state{"three", 1, 1, 1})
}

func TestEmptiedFileWaitsOneMoreInterval(t *testing.T) {
	h := watching(t)
	h.write("")
	h.pass(interval + interval/2)
	h.write("two")
	h.expect(state{serving: "one"})
	h.pass(interval)
	h.write("")
	h.pass(interval + interval/2)
	h.expect(state{serving: "two", successes: 1})
	h.pass(interval / 2)
	h.expect(state{serving: "", successes: 2, warnings: 1})
}

func TestMaxAge(t *testing.T) {
	h := newHarness(t)
	h.file = h.open(Watch{Interval: interval, MaxAge: time.Minute})
	for _, step := range []struct {
		touch bool
		stale bool
		want  state
	}{
		{false, false, state{serving: "one"}},
		{false, true, state{serving: "one", warnings: 1}},
		{false, true, state{serving: "one", warnings: 1}},
		{true, false, state{serving: "one", successes: 1, warnings: 1}},
		{false, true, state{serving: "one", successes: 1, warnings: 2}},
	} {
		if step.touch {
			h.must(os.Chtimes(h.path, h.now, h.now))
		}
		h.pass(50 * time.Second)
		h.expect(step.want)
		if h.status().Stale != step.stale || h.parses != 1 {
			t.Fatalf("%+v after %d parses, want stale %v", h.status(), h.parses, step.stale)
		}
	}
}

func TestBuildTimeIsTheTimestamp(t *testing.T) {
	h := newHarness(t)
	h.write("dated")
	h.file = h.open(Watch{MaxAge: time.Hour})
	h.expect(state{serving: "dated", warnings: 1})
	if got := h.status(); !got.Stale || got.Timestamp.Unix() != 1e9 {
		t.Errorf("got %+v", got)
	}
}

func TestReloadOffIsHonouredBesideAWatcher(t *testing.T) {
	h := watching(t)
	fixed := h.open(Watch{})
	h.write("two")
	h.pass(interval)
	h.expect(state{serving: "two", successes: 1})
	if *fixed.Current() != "one" {
		t.Errorf("an unwatched file became %q", *fixed.Current())
	}
}
