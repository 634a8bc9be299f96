package succession

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/maphash"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/durable"
	"github.com/caddyguard/caddy-guard/internal/version"
)

const (
	documentKey = "guard/limiters.json"
	day         = 24 * time.Hour
	// entryLife is longer than any count can last after its limiter has gone.
	entryLife = 70 * day
)

// document has the limiters of every node that shares the storage.
type document struct {
	Version  int     `json:"version"`
	Limiters []Entry `json:"limiters"`
}

var errUnreadable = errors.New("it cannot be read")

func decode(stored []byte) (doc document, err error) {
	switch {
	case stored == nil:
	case json.Unmarshal(stored, &doc) != nil || doc.Version < 1 ||
		slices.ContainsFunc(doc.Limiters, func(e Entry) bool { return e.Name == "" || e.CountsAs == "" }):
		err = fmt.Errorf("%w, as it is damaged: restore it, or delete it", errUnreadable)
	case doc.Version > version.Limiters:
		err = fmt.Errorf("%w, as a later version wrote it: upgrade this node, or delete it", errUnreadable)
	}
	return doc, err
}

func (d *Load) readStored() {
	if d.read || d.storage == nil {
		return
	}
	d.read = true
	place := d.storage.Document(documentKey)
	stored, _, err := place.Read(context.Background(), 0)
	var doc document
	if err == nil {
		doc, err = decode(stored)
	}
	if err != nil {
		d.blind = len(d.running.all) == 0 || d.wasBlind
		if errors.Is(err, errUnreadable) {
			d.log.Warn("a limiter that was renamed, or whose key was respelled, may start without its counts", "file", place.Location(), "error", err.Error())
		}
		return
	}
	all := make([]option, len(doc.Limiters))
	for i := range all {
		all[i].Entry = &doc.Limiters[i]
	}
	d.stored = indexOf(all)
}

// save enters the config's limiters in the document, unless it has them. A failure is tried
// again, and needs no report, since the counts and bans in the same storage make one.
func (d *Load) save() {
	if d.storage == nil || !slices.ContainsFunc(d.limiters, (*Limiter).isSaved) {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), savePatience)
	defer cancel()
	place := d.storage.Document(documentKey)
	stored, revision, err := place.Read(ctx, 0)
	today := time.Now().UTC().Truncate(day)
	if err != nil || d.isEntered(stored, today) {
		return
	}
	doc, err := decode(stored)
	if err != nil {
		return
	}
	entries, own := map[id]Entry{}, []Entry{}
	for _, e := range doc.Limiters {
		if today.Sub(e.Seen) < entryLife && !slices.Contains(d.replaced, e.id()) {
			entries[e.id()] = e
		}
	}
	for _, l := range d.limiters {
		e := l.Entry
		if earlier, known := entries[e.id()]; known && d.blind && (earlier.CountsAs != e.CountsAs || earlier.Spelling != e.Spelling) {
			d.missed.Do(func() {
				d.log.Error("the storage could not be read at the start, so a limiter that was once renamed lacks its counts: run `caddy reload --force`", "policy", l.Name)
			})
		} else if l.isSaved() {
			own = append(own, e)
			e.Seen = today
			entries[e.id()] = e
		}
	}
	sorted := slices.SortedFunc(maps.Values(entries), func(a, b Entry) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Reads, b.Reads)) })
	next, _ := json.Marshal(document{version.Limiters, sorted}) // it has only plain values
	if !bytes.Equal(next, stored) {
		if swapped, err := place.Swap(ctx, revision, next); !swapped || err != nil {
			return
		}
	}
	d.replaced = nil
	d.registry.entered.Store(&entered{maphash.Bytes(documentSeed, next), today, own})
}

// entered says that the document with a hash has some limiters, as seen on a day.
type entered struct {
	hash     uint64
	day      time.Time
	limiters []Entry
}

var documentSeed = maphash.MakeSeed()

// isEntered reports that a save would change nothing. It spares most reloads the
// decoding and encoding of a document that grows with the sites.
func (d *Load) isEntered(stored []byte, today time.Time) bool {
	last := d.registry.entered.Load()
	if last == nil || d.blind || len(d.replaced) > 0 || !last.day.Equal(today) || last.hash != maphash.Bytes(documentSeed, stored) {
		return false
	}
	saved := slices.DeleteFunc(slices.Clone(d.limiters), func(l *Limiter) bool { return !l.isSaved() })
	return slices.EqualFunc(saved, last.limiters, func(l *Limiter, e Entry) bool { return reflect.DeepEqual(&l.Entry, &e) })
}

// savePatience outlasts the file storage's wait for its lock, and is short because a stop waits for it.
const savePatience = durable.Patience / 4
