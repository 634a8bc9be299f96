package host

import (
	"errors"
	"net/http"
	"reflect"
	"sync"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/templates"

	"github.com/caddyguard/caddy-guard/internal/unexported"
)

// The `templates` handler collects a response in a recorder, as other handlers do. Only
// the function that tells the recorder what to collect shows whose it is.

func collectsBy(w http.ResponseWriter) caddyhttp.ShouldBufferFunc {
	if _, records := w.(caddyhttp.ResponseRecorder); records {
		if collects, err := unexported.Field[caddyhttp.ShouldBufferFunc](w, "shouldBuffer"); err == nil {
			return *collects
		}
	}
	return nil
}

// templatesCode is the address of that function's code, or zero if a trial does not show it.
var templatesCode = sync.OnceValue(func() (code uintptr) {
	plain, r := trialRequest()
	_ = new(templates.Templates).ServeHTTP(plain, r, caddyhttp.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) error {
		code = reflect.ValueOf(collectsBy(w)).Pointer()
		w.WriteHeader(http.StatusOK)
		return nil
	})) // with no types to run, it returns only the error of the next handler
	return code
})

// AfterTemplates returns nil unless a `templates` handler would run a response with this
// status and w's header. Then it returns where the last of them keeps the writer for its output.
func AfterTemplates(w http.ResponseWriter, status int) (next *http.ResponseWriter) {
	for layer := range layers(w) {
		if collects := collectsBy(layer); collects != nil && reflect.ValueOf(collects).Pointer() == templatesCode() && collects(status, w.Header()) {
			next = nextOf(layer)
		}
	}
	return next
}

// CheckTemplates runs a `templates` handler, to see that [AfterTemplates] finds it.
func CheckTemplates() error {
	return checkTemplates(&templates.Templates{MIMETypes: []string{"text/plain"}})
}

func checkTemplates(directive caddyhttp.MiddlewareHandler) error {
	w, r := trialRequest()
	w.Header().Set("Content-Type", "text/plain")
	return directive.ServeHTTP(w, r, caddyhttp.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) error {
		if AfterTemplates(w, http.StatusForbidden) != nil {
			return nil
		}
		return unexported.Caddy.Unsupported("keeping a client's text in a refusal's body from running under `templates`",
			errors.New("that directive's writer has changed"))
	}))
}
