package respond

import (
	"io"
	"net/http"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/host"
)

// A cached refusal would shut out everyone, and a body is escaped for its type.
var pinnedFields = [...]string{"Cache-Control", "Content-Type"}

// cdnCacheFields take precedence over Cache-Control in the caches that read them.
var cdnCacheFields = [...]string{"Cdn-Cache-Control", "Cloudflare-Cdn-Cache-Control", "Surrogate-Control", "X-Accel-Expires"}

func forbidCaching(header http.Header) {
	header["Cache-Control"] = []string{"no-store"}
	for _, name := range cdnCacheFields {
		delete(header, name)
	}
}

// pinFields returns the writer for a refusal, on which the site's deferred
// `header` directives cannot replace the pinned fields. The fields are noted
// before the first of those, and put back after each.
func pinFields(w http.ResponseWriter, siteWriters []host.HeaderWriter) http.ResponseWriter {
	if len(siteWriters) == 0 {
		return w
	}
	pinned := http.Header{}
	for _, writer := range siteWriters {
		*writer.Next = beforeStatus(*writer.Next, func(header http.Header) {
			copyPinnedFields(header, pinned)
			forbidCaching(header)
		})
	}
	return beforeStatus(w, func(header http.Header) { copyPinnedFields(pinned, header) })
}

func copyPinnedFields(to, from http.Header) {
	for _, name := range pinnedFields {
		if value := from.Get(name); value != "" {
			to.Set(name, value)
		}
	}
}

// headerEditor edits a response's header just before its status is written.
type headerEditor struct {
	caddyhttp.ResponseWriterWrapper
	edit func(http.Header)
	// status is zero until the final one is written.
	status int
}

func beforeStatus(w http.ResponseWriter, edit func(http.Header)) *headerEditor {
	return &headerEditor{ResponseWriterWrapper: caddyhttp.ResponseWriterWrapper{ResponseWriter: w}, edit: edit}
}

func (w *headerEditor) WriteHeader(status int) {
	if w.status == 0 && (status >= http.StatusOK || status == http.StatusSwitchingProtocols) {
		w.status = status
	}
	w.edit(w.Header())
	w.ResponseWriter.WriteHeader(status)
}

func (w *headerEditor) writeImpliedStatus() {
	if w.status == 0 {
		w.WriteHeader(http.StatusOK)
	}
}

func (w *headerEditor) Write(data []byte) (int, error) {
	w.writeImpliedStatus()
	return w.ResponseWriter.Write(data)
}

func (w *headerEditor) ReadFrom(source io.Reader) (int64, error) {
	w.writeImpliedStatus()
	return w.ResponseWriterWrapper.ReadFrom(source)
}

// FlushError is what [http.ResponseController] calls to flush.
func (w *headerEditor) FlushError() error {
	w.writeImpliedStatus()
	return http.NewResponseController(w.ResponseWriter).Flush()
}
