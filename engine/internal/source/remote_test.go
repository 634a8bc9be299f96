package source

import (
	"context"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/fetch"
)

// publisher answers each path with its text, and never answers for "silent".
type publisher struct{ texts sync.Map }

func (p *publisher) RoundTrip(r *http.Request) (*http.Response, error) {
	text, _ := p.texts.Load(r.URL.Path)
	if text == "silent" {
		<-r.Context().Done()
		return nil, r.Context().Err()
	}
	answer := httptest.NewRecorder()
	_, _ = answer.WriteString(text.(string))
	return answer.Result(), nil
}

func (h *harness) openRemote(p *publisher, path string, f Format[string]) *File[string] {
	h.Helper()
	h.set.FetchWith(Downloads{Network: &fetch.Network{Transport: p}})
	request, err := fetch.URL("https://lists.example"+path, "https://lists.example"+path, nil)
	h.must(err)
	f.Empty = func() *string { return new(string) }
	file, err := OpenAt(h.set, Location{Remote: Remote{Request: request, Refresh: interval}}, Watch{}, f, nil)
	h.must(err)
	return file
}

func TestASilentPublisherHoldsUpNoOther(t *testing.T) {
	h, p := newHarness(t), new(publisher)
	synctest.Test(t, func(t *testing.T) {
		h.set = h.newSet() // Its channel must belong to this bubble.
		p.texts.Store("/a", "one")
		p.texts.Store("/b", "one")
		h.file = h.openRemote(p, "/a", h.format())
		h.openRemote(p, "/b", h.format())
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go h.set.Run(ctx)

		p.texts.Store("/b", "silent")
		for i, text := range []string{"two", "three"} {
			p.texts.Store("/a", text)
			time.Sleep(interval * 11 / 10)
			synctest.Wait()
			h.expect(state{serving: text, successes: uint64(i + 1)})
		}
	})
}

func TestAnAnswerServesEveryFormatOrNone(t *testing.T) {
	h, p := newHarness(t), new(publisher)
	p.texts.Store("/a", "one")
	lenient := h.format()
	lenient.ID, lenient.Vet = "lenient", nil
	h.file = h.openRemote(p, "/a", lenient)
	h.openRemote(p, "/a", h.format())
	for _, bad := range []string{"poorer", "panic"} {
		p.texts.Store("/a", bad)
		h.set.Renew(t.Context(), nil, false)
	}
	h.expect(state{serving: "one", failures: 2, warnings: 1})
}

func TestReloadWithoutStorageTakesOverTheDownload(t *testing.T) {
	h, p, process := newHarness(t), new(publisher), new(Process)
	p.texts.Store("/a", "one")
	h.set.Join(process)
	h.openRemote(p, "/a", h.format())
	due := h.status().NextFetch
	defer h.set.Serve()()

	p.texts.Store("/a", "two")
	h.set = h.newSet()
	h.set.Join(process)
	h.file = h.openRemote(p, "/a", h.format())
	h.expect(state{serving: "one"})
	if next := h.status().NextFetch; !next.Equal(due) {
		t.Errorf("the reload moved the next fetch from %v to %v", due, next)
	}
}
