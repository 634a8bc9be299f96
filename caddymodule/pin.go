package caddymodule

import (
	"net/http"
	"reflect"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/headers"
)

var (
	headersPackage = reflect.TypeFor[headers.Handler]().PkgPath()
	// A cached refusal would shut out everyone, and a body is escaped for its type.
	pinnedFields = [...]string{"Cache-Control", "Content-Type"}
)

// pinFields returns the writer for a refusal, on which the site's `header`
// directives cannot replace the pinned fields. A block of those that deletes or
// defers anything applies all its lines as the response is written, so the
// fields are noted above its writer and put back below it. That writer's type
// is unexported, hence the reflection.
func pinFields(w http.ResponseWriter) http.ResponseWriter {
	var pinned http.Header
	for layer := w; ; {
		outer, ok := layer.(interface{ Unwrap() http.ResponseWriter })
		if !ok {
			break
		}
		layer = outer.Unwrap()
		value := reflect.Indirect(reflect.ValueOf(outer))
		if value.Type().PkgPath() != headersPackage {
			continue
		}
		if field := value.FieldByName("ResponseWriterWrapper"); field.IsValid() {
			if wrapper, ok := field.Interface().(*caddyhttp.ResponseWriterWrapper); ok {
				if pinned == nil {
					pinned = http.Header{}
				}
				wrapper.ResponseWriter = newFieldCopier(layer, pinned, layer.Header())
			}
		}
	}
	if pinned == nil {
		return w
	}
	return newFieldCopier(w, w.Header(), pinned)
}

// fieldCopier copies the pinned fields as the response's header passes it.
type fieldCopier struct {
	*caddyhttp.ResponseWriterWrapper
	from, to http.Header
}

func newFieldCopier(w http.ResponseWriter, from, to http.Header) fieldCopier {
	return fieldCopier{&caddyhttp.ResponseWriterWrapper{ResponseWriter: w}, from, to}
}

func (w fieldCopier) WriteHeader(status int) {
	for _, name := range pinnedFields {
		if value := w.from.Get(name); value != "" {
			w.to.Set(name, value)
		}
	}
	w.ResponseWriterWrapper.WriteHeader(status)
}
