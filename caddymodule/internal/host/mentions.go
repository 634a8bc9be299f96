package host

import (
	"bytes"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddyguard/caddy-guard/internal/unexported"
)

// mayMention reports whether the JSON of the HTTP app, which Caddy keeps until it
// has loaded that app, has any of these texts. It is true if that cannot be told.
func mayMention(ctx caddy.Context, texts ...string) bool {
	config, err := unexported.Field[*caddy.Config](&ctx, "cfg")
	if err != nil || *config == nil {
		return true
	}
	raw, hasApp := (*config).AppsRaw["http"]
	return hasApp && raw == nil || slices.ContainsFunc(texts, func(text string) bool { return bytes.Contains(raw, []byte(text)) })
}

// MayRead reports whether a handler could read one of these placeholders: the HTTP app
// names it, or has a handler whose placeholders are not written there.
func MayRead(ctx caddy.Context, placeholders ...string) bool {
	return mayMention(ctx, slices.Concat(placeholders, opaqueHandlers())...)
}

// opaqueHandlers are the quoted names of templates and of other plugins' handlers.
func opaqueHandlers() []string {
	names := []string{`"templates"`}
	ours, _, _ := strings.Cut(reflect.TypeFor[Proxies]().PkgPath(), "/internal/")
	for _, info := range caddy.GetModules("http.handlers") {
		from := reflect.Indirect(reflect.ValueOf(info.New())).Type().PkgPath()
		if from != ours && !strings.HasPrefix(from, reflect.TypeFor[caddy.Config]().PkgPath()+"/") {
			names = append(names, strconv.Quote(info.ID.Name()))
		}
	}
	return names
}
