package source

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"sync"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/durable"
	"github.com/caddyguard/caddy-guard/engine/internal/fetch"
)

// Remote is data that is fetched, in place of a file. When several users name
// one, it is fetched once, at the shortest Refresh.
type Remote struct {
	fetch.Request
	Refresh time.Duration // 0: only while there is no copy
	// Optional lets the config load without the data.
	Optional bool
	// Later keeps the load from waiting for optional data at all, even for the stored copy.
	Later bool
}

// Location is a file's path, or else a Remote.
type Location struct {
	Path   string
	Remote Remote
}

// IsRemote reports whether the data is fetched.
func (l Location) IsRemote() bool { return l.Remote.Name != "" }

// Downloads says how a Set gets remote data.
type Downloads struct {
	Storage *durable.Storage // nil: no copy outlives the process
	Network *fetch.Network   // nil: the system's
	// Offline leaves all remote data missing, for a config that is only checked.
	Offline bool
	// Copies stand in for answers while Offline, by the name of their Remote.
	Copies map[string][]byte
}

// FetchWith must be called before Open.
func (s *Set) FetchWith(d Downloads) { s.downloads = d }

// download is the part of a watched that follows a Remote. Set.loading guards it.
type download struct {
	request fetch.Request
	refresh time.Duration
	state   fetch.State
	// body is kept while the config loads, for the formats that are opened later.
	body          []byte
	warnedStorage bool
	// first is the latest download that the load has begun, or nil.
	first *first
	// fetching is held, outside Set.loading, from a request to its result.
	fetching sync.Mutex
}

// OpenAt is [Open] for a file or a Remote. A Remote starts with the data of a
// serving config, or else the stored copy, and is fetched only if there is neither.
func OpenAt[T any](s *Set, at Location, w Watch, f Format[T], onChange func()) (*File[T], error) {
	file, wait, err := Begin(s, at, w, f, onChange)
	if err == nil && wait != nil {
		err = wait()
	}
	if err != nil {
		return nil, err
	}
	return file, nil
}

// Begin is [OpenAt] for a caller that has more to open before it needs the data. If
// wait is not nil, the file must not be read until that has returned without an error.
func Begin[T any](s *Set, at Location, w Watch, f Format[T], onChange func()) (_ *File[T], wait func() error, _ error) {
	if !at.IsRemote() {
		file, err := Open(s, at.Path, w, f, onChange)
		return file, nil, err
	}
	id, key := "remote "+at.Remote.ID(), viewKey{format: f.ID, reloads: true}
	// The users of one source take turns, since each goes by what the one before it got.
	if err := s.firstOf(id).wait(); err != nil {
		return &File[T]{path: at.Remote.Name}, func() error { return err }, nil
	}
	previous := findInUse[T](s, id, key)
	s.loading.Lock()
	defer s.loading.Unlock()
	file, known := s.byPath[id]
	if !known {
		name := s.unusedName(at.Remote.Name)
		file = &watched{path: name, log: s.log.With("source", name), download: &download{request: at.Remote.Request}, counters: s.counters(name)}
		s.byPath[id], s.files = file, append(s.files, file)
	}
	d := file.download
	d.refresh = shortest(d.refresh, at.Remote.Refresh)
	opened, ok := file.view(key).(*File[T])
	if !ok {
		opened = &File[T]{path: file.path, format: f}
		opened.current.Store(&parsed[T]{value: f.Empty(), missing: true})
		if previous != nil && d.body == nil && (!known || d.state.Sum == previous.fetched.Sum) {
			opened.current.Store(previous.content)
			d.state, file.lastError = previous.fetched, previous.fetched.Error
		}
		file.views = append(file.views, keyedView{key, opened})
	}
	if copied, ok := s.downloads.Copies[file.path]; ok && opened.Missing() {
		d.body = append([]byte{}, copied...) // never nil, which would be fetched
		if err := s.conclude(file, opened, false, file.lastError, file.acceptKept()); err != nil {
			return nil, nil, errors.Unwrap(err) // without the advice on downloads
		}
	}
	if onChange != nil {
		opened.users++
	}
	file.watch.MaxAge = shortest(file.watch.MaxAge, w.MaxAge)
	finish := func() {
		if !ok {
			file.warnAbout(opened, nil)
		}
		if onChange != nil {
			opened.onChange = append(opened.onChange, onChange)
		}
		s.publish(file, time.Now())
	}
	// An optional source that a serving config lacks too is retried on its schedule.
	if !opened.Missing() || s.downloads.Offline || at.Remote.Later || at.Remote.Optional && (ok || previous != nil) {
		finish()
		return opened, nil, nil
	}
	d.first = s.firsts.begin(at.Remote.Publisher(), func() error {
		s.loading.Lock()
		defer s.loading.Unlock()
		reported := file.lastError
		err := s.conclude(file, opened, at.Remote.Optional, reported, s.start(file, at.Remote.Optional))
		if err == nil {
			finish()
		}
		return err
	})
	return opened, d.first.wait, nil
}

func (s *Set) firstOf(id string) *first {
	s.loading.Lock()
	defer s.loading.Unlock()
	if w := s.byPath[id]; w != nil {
		return w.download.first
	}
	return nil
}

// unusedName tells apart URLs that differ only in what is not shown.
func (s *Set) unusedName(name string) string {
	s.names[name]++
	if n := s.names[name]; n > 1 {
		return fmt.Sprintf("%s (%d)", name, n)
	}
	return name
}

// acceptKept gives a new view the answer that the load already has.
func (w *watched) acceptKept() error {
	if _, err := w.accept(w.download.body, true); err != nil {
		return errors.New(w.download.request.Hide(err.Error()))
	}
	return nil
}

// start gets the first data for the views of w. It lets go of s.loading while it waits.
func (s *Set) start(w *watched, optional bool) error {
	d := w.download
	if d.body != nil {
		return w.acceptKept()
	}
	job := s.job(w)
	job.Accept = func(body []byte, trusted bool) error {
		s.loading.Lock()
		defer s.loading.Unlock()
		_, err := w.accept(body, trusted)
		if err == nil {
			d.body = body
		}
		return err
	}
	if optional {
		job.Patience = s.firsts.beginOptional
	}
	s.loading.Unlock()
	state, err := job.Start(context.Background(), time.Now())
	s.loading.Lock()
	d.state, w.lastError = state, state.Error
	w.warnOfStorage(job)
	return err
}

// conclude acts on the attempt to get the first data for v, a view of w, which ended
// with err. reported is the error that w had before it.
func (s *Set) conclude(w *watched, v view, optional bool, reported string, err error) error {
	switch {
	case !v.Missing():
		s.notify(w.allViews())
		return nil
	case err == nil:
		err = fmt.Errorf("%s: there is no copy yet", w.path)
	}
	if !optional {
		return fmt.Errorf("%w; no good copy is stored, so correct this, or add `optional` to load without it", err)
	}
	// The next answer must come whole, even if other formats have this one.
	w.download.state.Copy, w.lastError = fetch.Copy{}, reported
	w.refuse(err)
	return nil
}

func (w *watched) allViews() (all []view) {
	for _, v := range w.views {
		all = append(all, v.view)
	}
	return all
}

func (s *Set) job(w *watched) *fetch.Job {
	request := w.download.request
	request.Name = w.path
	// A load reads its first answer with the first format alone.
	return &fetch.Job{Request: request, Options: w.views[0].format, Storage: s.downloads.Storage, Network: s.downloads.Network, MaxBytes: w.maxBytes(), Refresh: w.download.refresh}
}

// answer is the content of a download.
type answer struct {
	content
	// trusted is as in [fetch.Job.Accept].
	trusted bool
	// mayBeEmpty is set for a DNS name, which has no address once it is deleted.
	mayBeEmpty bool
}

// accept gives body to every view or to none, so that the stored copy suits them all.
func (w *watched) accept(body []byte, trusted bool) (changed []view, err error) {
	c := content{version: version{hash: maphash.Bytes(hashSeed, body)}, size: int64(len(body)), data: body}
	var commits []func()
	for _, v := range w.views {
		commit, objection := v.prepare(answer{c, trusted, w.download.request.IsHost()})
		err = gravest(err, objection)
		if commit != nil {
			commits, changed = append(commits, commit), append(changed, v.view)
		}
	}
	if err != nil {
		return nil, err
	}
	for _, commit := range commits {
		commit()
	}
	return changed, nil
}

// prepare returns the function that makes a current, or nil if it already is.
func (f *File[T]) prepare(a answer) (commit func(), err error) {
	defer recoverInto(&err, f.path)
	old := f.current.Load()
	if !old.missing && old.hash == a.hash {
		return nil, nil
	}
	next, err := f.parse(a.content)
	switch {
	case err != nil:
		return nil, err
	case next.info.Entries == 0 && !a.mayBeEmpty:
		return nil, fmt.Errorf("%s: the answer holds no entry", f.path)
	case !old.missing && f.format.Vet != nil:
		if err := f.format.Vet(old.value, next.value); err != nil {
			return nil, err
		}
	}
	if err := f.vetDownload(old, next, a.trusted); err != nil {
		return nil, err
	}
	return func() { f.current.Store(next) }, nil
}

func (w *watched) warnOfStorage(job *fetch.Job) {
	err := job.StorageError()
	if err != nil && !w.download.warnedStorage {
		w.log.Warn("cannot keep a copy in Caddy's storage, so a restart will have to fetch it again", "error", err.Error())
	}
	w.download.warnedStorage = err != nil
}
