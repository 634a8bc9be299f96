package source

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"weak"
)

func TestOneFileOpenedOftenIsHandledOnce(t *testing.T) {
	h := newHarness(t)
	h.write("odd")
	for range 1000 {
		h.file = h.open(Watch{Interval: interval})
	}
	other := h.format()
	other.ID = "other"
	_, err := Open(h.set, filepath.Dir(h.path)+"/./data", Watch{Interval: time.Hour}, other, nil)
	h.must(err)
	h.write("bad")
	h.pass(interval)
	h.expect(state{serving: "odd", failures: 1, warnings: 2})
	if files := len(h.set.Status(h.now)); files != 1 || h.parses != 4 {
		t.Errorf("%d files and %d parses, want 1 and two for each format", files, h.parses)
	}
}

func TestConfigsShareParsedContentWhileTheyLive(t *testing.T) {
	h := watching(t)
	first := h.file
	h.set = h.newSet()
	if h.file = h.open(Watch{}); h.file.Current() != first.Current() || h.parses != 1 {
		t.Fatalf("an unchanged file was parsed %d times", h.parses)
	}
	h.write("two")
	h.set = h.newSet()
	h.file = h.open(Watch{})
	h.expect(state{serving: "two"})
	if *first.Current() != "one" {
		t.Errorf("loading a config changed the running one to %q", *first.Current())
	}
	content := weak.Make(first.Current())
	runtime.GC()
	if content.Value() != nil {
		t.Error("content outlived its configs")
	}
}

func TestFailedOpenLeavesNoTrace(t *testing.T) {
	h := newHarness(t)
	h.write("panic")
	for path, want := range map[string]string{
		h.path:               "parser bug",
		filepath.Dir(h.path): "is a directory",
		os.DevNull:           "a pipe or a device",
		"missing":            "working directory",
	} {
		if _, err := Open(h.set, path, Watch{Interval: interval}, h.format(), nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", path, err, want)
		}
	}
	if got := h.set.Status(h.now); len(got) != 0 {
		t.Errorf("got %+v", got)
	}
	h.set.Run(t.Context()) // returns, since nothing is watched
}

func TestChangeDuringReadIsAnError(t *testing.T) {
	h := newHarness(t)
	_, err := withFile(h.path, 64, func(io.Reader, int64) error {
		h.write("one two")
		return nil
	})
	if !errors.Is(err, errChanging) {
		t.Errorf("got %v", err)
	}
}

func TestOnePollSwapsEveryFileBeforeItNotifies(t *testing.T) {
	h := newHarness(t)
	firstPath := h.path
	var seen string
	_, err := Open(h.set, h.path, Watch{Interval: interval}, h.format(), func() {
		seen = *h.file.Current()
		panic("listener bug")
	})
	h.must(err)
	h.path += "2"
	h.write("one")
	h.file = h.open(Watch{Interval: interval})
	h.write("two")
	h.path = firstPath
	h.write("two")
	h.pass(interval)
	if seen != "two" || h.changes != 1 || !strings.Contains(h.logged.String(), "listener bug") {
		t.Errorf("saw %q, with %d later notifications; log: %s", seen, h.changes, &h.logged)
	}
}

func TestRunReloadsUntilCancelled(t *testing.T) {
	h := watching(t)
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go h.set.Run(ctx)
		synctest.Wait()
		h.write("two")
		time.Sleep(interval)
		synctest.Wait()
		h.expect(state{serving: "two", successes: 1})
	})
}
