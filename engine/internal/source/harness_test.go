package source

import (
	"bytes"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

const interval = 10 * time.Second

// harness is one config that watches one file, on a clock of its own.
type harness struct {
	*testing.T
	path    string
	set     *Set
	file    *File[string]
	now     time.Time
	logged  bytes.Buffer
	parses  int
	changes int
}

func newHarness(t *testing.T) *harness {
	t.Parallel()
	h := &harness{T: t, path: filepath.Join(t.TempDir(), "data"), now: time.Now()}
	h.set = h.newSet()
	h.write("one")
	return h
}

func watching(t *testing.T) *harness {
	h := newHarness(t)
	h.file = h.open(Watch{Interval: interval})
	return h
}

func (h *harness) newSet() *Set {
	return NewSet(slog.New(slog.NewTextHandler(&h.logged, &slog.HandlerOptions{Level: slog.LevelWarn})), nil)
}

// format reads words, some of which misbehave.
func (h *harness) format() Format[string] {
	return Format[string]{
		ID: "words", MaxBytes: 64, EmptyAfterGrace: true,
		Parse: func(_ string, data []byte) (*string, Info, error) {
			h.parses++
			text := string(data)
			info := Info{Entries: len(strings.Fields(text))}
			switch text {
			case "bad":
				return nil, info, errors.New("does not parse")
			case "panic":
				panic("parser bug")
			case "odd":
				info.Warnings = []string{"odd content"}
			case "dated":
				info.Built = time.Unix(1e9, 0)
			}
			return &text, info, nil
		},
		Vet: func(_, replacement *string) error {
			if *replacement == "poorer" {
				return errors.New("serves less")
			}
			return nil
		},
	}
}

func (h *harness) must(err error) {
	h.Helper()
	if err != nil {
		h.Fatal(err)
	}
}

func (h *harness) open(w Watch) *File[string] {
	h.Helper()
	file, err := Open(h.set, h.path, w, h.format(), func() { h.changes++ })
	h.must(err)
	return file
}

func (h *harness) write(text string) { h.must(os.WriteFile(h.path, []byte(text), 0o600)) }

func (h *harness) pass(d time.Duration) {
	for end := h.now.Add(d); h.now.Before(end); {
		h.now = h.now.Add(time.Second)
		h.set.Poll(h.now)
	}
}

func (h *harness) status() Status { return h.set.Status(h.now)[0] }

type state struct {
	serving             string
	successes, failures uint64
	warnings            int
}

func (h *harness) expect(want state) {
	h.Helper()
	c := h.status().Counters
	got := state{*h.file.Current(), c.Successes.Load(), c.Failures.Load(), strings.Count(h.logged.String(), "\n")}
	if got != want {
		h.Fatalf("got %+v, want %+v; log:\n%s", got, want, &h.logged)
	}
}
