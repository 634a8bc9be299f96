package source

import (
	"errors"
	"fmt"
	"iter"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"github.com/caddyguard/caddy-guard/engine/internal/iprange"
)

// Info is what a parser says about a file.
type Info struct {
	Entries  int
	Built    time.Time // zero: the file's modification time
	Warnings []string  // logged once by each Set that takes this content
}

// Format says how to read one kind of file.
type Format[T any] struct {
	// ID names the kind, and every option that affects the other fields.
	ID       string
	MaxBytes int64
	// Parse returns an immutable value. Its errors must name the file.
	Parse func(path string, data []byte) (*T, Info, error)
	// Empty returns what stands in for remote data that is missing.
	Empty func() *T
	// Vet, if set, may refuse a replacement that the watcher has parsed.
	Vet func(old, replacement *T) error
	// Listed, if set, yields the addresses that a value lists, so that a download
	// which lists too many can be held or refused.
	Listed func(*T) iter.Seq[iprange.Range]
	// VetDownload, if set, may refuse a new answer, or hold it with a [fetch.Doubt].
	// For the first answer, old is what Empty returned.
	VetDownload func(old, answer *T) error
	// EmptyAfterGrace holds back a replacement that has no entries until it
	// has stayed so for one more interval.
	EmptyAfterGrace bool
	// EditedByHand lets a bad file fail a reload until the watcher has reported
	// it, so that whoever has just edited it sees the error.
	EditedByHand bool
}

// File is the parsed content of one file in one format.
type File[T any] struct {
	path     string
	format   Format[T]
	current  atomic.Pointer[parsed[T]]
	modified time.Time
	onChange []func()
	users    int
	// restore is set while the config loads, if Vet prefers the data in use.
	restore func()
}

type parsed[T any] struct {
	value   *T
	info    Info
	hash    uint64
	missing bool
}

// Name is the file's path, or what may be shown of its URL.
func (f *File[T]) Name() string { return f.path }

// Missing reports whether the data is remote and has not come yet.
func (f *File[T]) Missing() bool { return f.current.Load().missing }

// Current returns the last good content.
func (f *File[T]) Current() *T { return f.current.Load().value }

// Users is how many times the file has been opened with an onChange.
func (f *File[T]) Users() int { return f.users }

// Open reads path, unless s has it open in this format already. Content that
// any live config has parsed is not parsed again, and a file that has gone bad
// keeps the data that a serving config has of it. onChange, which may be nil,
// runs on the watcher after Current has changed, and must not call Open.
func Open[T any](s *Set, path string, w Watch, f Format[T], onChange func()) (*File[T], error) {
	id, now := identity(path), time.Now()
	key := viewKey{format: f.ID, reloads: w.Interval > 0}
	previous := findInUse[T](s, id, key)
	s.loading.Lock()
	defer s.loading.Unlock()
	file, known := s.byPath[id]
	if !known {
		file = &watched{path: path, log: s.log.With("file", path)}
	}
	opened, ok := file.view(key).(*File[T])
	if !ok {
		opened = &File[T]{path: file.path, format: f}
		if err := opened.open(s, file, previous, now); err != nil {
			return nil, err
		}
		file.addView(key, opened)
	}
	if !known {
		file.counters = s.counters(path)
		s.byPath[id], s.files = file, append(s.files, file)
	}
	if onChange != nil {
		opened.onChange, opened.users = append(opened.onChange, onChange), opened.users+1
	}
	file.watch = Watch{shortest(file.watch.Interval, w.Interval), shortest(file.watch.MaxAge, w.MaxAge)}
	s.publish(file, now)
	return opened, nil
}

// open gives f its first content.
func (f *File[T]) open(s *Set, w *watched, previous *inUse[T], now time.Time) error {
	err := w.readInto(f, now)
	if previous == nil || err != nil && f.format.EditedByHand && !previous.refused {
		return err
	}
	keep := func(cause error) {
		f.current.Store(previous.content)
		f.modified = previous.modified
		w.refuse(cause)
	}
	if err != nil {
		keep(err)
	} else if f.format.Vet != nil {
		if cause := f.format.Vet(previous.content.value, f.Current()); cause != nil {
			f.restore = func() {
				keep(cause)
				s.publish(w, now)
			}
		}
	}
	return nil
}

// Restore goes back to the data that was serving when this config loaded, if
// the watcher would have refused the file. It is for a load that cannot work
// with the file as it is.
func (f *File[T]) Restore() {
	if f.restore != nil {
		f.restore()
		f.restore = nil
	}
}

func (f *File[T]) dropPrevious() { f.restore = nil }

func (f *File[T]) dropUsers() { f.onChange = nil }

// shortest takes 0 to mean never.
func shortest(a, b time.Duration) time.Duration {
	if a == 0 || b == 0 {
		return max(a, b)
	}
	return min(a, b)
}

// view is a File of any type.
type view interface {
	maxBytes() int64
	// take parses c and makes it current, unless that would empty the file
	// and mayEmpty is false.
	take(c content, mayEmpty bool) (outcome, error)
	describe() (info Info, timestamp time.Time)
	notify() error
	dropPrevious()
	dropUsers()
	prepare(a answer) (commit func(), err error)
	Missing() bool
}

type outcome int

const (
	unchanged outcome = iota
	heldBack
	replaced
	emptied
)

func (f *File[T]) maxBytes() int64 { return f.format.MaxBytes }

func (f *File[T]) take(c content, mayEmpty bool) (result outcome, err error) {
	defer recoverInto(&err, f.path)
	old := f.current.Load()
	if old != nil && old.hash == c.hash {
		f.modified = c.modified
		return unchanged, nil
	}
	if err := checkSize(f.path, c.size, f.format.MaxBytes); err != nil {
		return unchanged, err
	}
	next, err := f.parse(c)
	if err != nil {
		return unchanged, err
	}
	result = replaced
	if old != nil && f.format.Vet != nil {
		if err := f.format.Vet(old.value, next.value); err != nil {
			return unchanged, err
		}
	}
	if old != nil && f.format.EmptyAfterGrace && next.info.Entries == 0 && old.info.Entries > 0 {
		if !mayEmpty {
			return heldBack, nil
		}
		result = emptied
	}
	f.current.Store(next)
	f.modified = c.modified
	return result, nil
}

func (f *File[T]) describe() (Info, time.Time) {
	info := f.current.Load().info
	if info.Built.IsZero() {
		return info, f.modified
	}
	return info, info.Built
}

func (f *File[T]) notify() (all error) {
	for _, onChange := range f.onChange {
		call := func() (err error) {
			defer recoverInto(&err, f.path)
			onChange()
			return nil
		}
		all = errors.Join(all, call())
	}
	return all
}

func recoverInto(err *error, path string) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("%s: internal fault while loading the file: %v", path, cause)
	}
}

// parsedFiles maps a parsedKey[T] to a weak.Pointer[parsed[T]]. Being weak, it
// needs no release: content goes when the last config that uses it does.
var parsedFiles sync.Map

type parsedKey[T any] struct {
	format, path string
	hash         uint64
}

func (f *File[T]) parse(c content) (*parsed[T], error) {
	key := parsedKey[T]{f.format.ID, f.path, c.hash}
	if held, ok := parsedFiles.Load(key); ok {
		if p := held.(weak.Pointer[parsed[T]]).Value(); p != nil {
			return p, nil
		}
	}
	value, info, err := f.format.Parse(f.path, c.data)
	if err != nil {
		return nil, err
	}
	p := &parsed[T]{value: value, info: info, hash: c.hash}
	held := weak.Make(p)
	parsedFiles.Store(key, held)
	runtime.AddCleanup(p, func(key parsedKey[T]) { parsedFiles.CompareAndDelete(key, held) }, key)
	return p, nil
}
