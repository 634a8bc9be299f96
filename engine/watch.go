package engine

import (
	"cmp"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/setting"
	"github.com/caddyguard/caddy-guard/engine/internal/source"
)

const defaultReloadInterval = Duration(10 * time.Second)

// Watch holds the options of anything that reads files.
type Watch struct {
	// How often the files are checked for a replacement: 1s to 24h, or "off".
	// The default is 10s.
	ReloadInterval Duration `json:"reload_interval,omitempty"`
	// The age past which data is reported as stale. It keeps serving. The default
	// for a list by URL is 2d, or twice its refresh if that is longer.
	MaxAge Duration `json:"max_age,omitempty"`
}

func (w Watch) check(hasFiles, hasRemotes bool) error {
	const noFile = "there is no file for it to apply to: remove it"
	switch {
	case !hasFiles && hasRemotes && w.ReloadInterval != 0:
		return optionError("reload_interval", "it applies to files: for a URL or a DNS name write refresh")
	case !hasFiles && w.ReloadInterval != 0:
		return optionError("reload_interval", noFile)
	case !hasFiles && !hasRemotes && w.MaxAge != 0:
		return optionError("max_age", noFile)
	case w.ReloadInterval != Off:
		if err := between("reload_interval", w.ReloadInterval, Duration(time.Second), Duration(setting.Day)); err != nil {
			return err
		}
	}
	return between("max_age", w.MaxAge, Duration(time.Second), Duration(3650*setting.Day))
}

func (w Watch) settings() source.Watch {
	return source.Watch{
		Interval: time.Duration(max(cmp.Or(w.ReloadInterval, defaultReloadInterval), 0)),
		MaxAge:   time.Duration(w.MaxAge),
	}
}
