// Package feed has the options that lists, locators and crawlers share for their files,
// URLs and DNS names, and turns them into what package source reads.
package feed

import (
	"cmp"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/setting"
	"github.com/caddyguard/caddy-guard/engine/internal/source"
)

const defaultReloadInterval = setting.Duration(10 * time.Second)

// Watch holds the options of anything that reads files.
type Watch struct {
	// How often the files are checked for a replacement: 1s to 24h, or "off".
	// The default is 10s.
	ReloadInterval setting.Duration `json:"reload_interval,omitempty"`
	// The age past which data is reported as stale. It keeps serving. The default
	// for a list by URL is 2d, or twice its refresh if that is longer.
	MaxAge setting.Duration `json:"max_age,omitempty"`
}

// CheckWatch finds the mistakes in the options, given what there is to read.
func (w Watch) CheckWatch(hasFiles, hasRemotes bool) error {
	const noFile = "there is no file for it to apply to: remove it"
	switch {
	case !hasFiles && hasRemotes && w.ReloadInterval != 0:
		return setting.Problem("reload_interval", "it applies to files: for a URL or a DNS name write refresh")
	case !hasFiles && w.ReloadInterval != 0:
		return setting.Problem("reload_interval", noFile)
	case !hasFiles && !hasRemotes && w.MaxAge != 0:
		return setting.Problem("max_age", noFile)
	case w.ReloadInterval != setting.Off:
		if err := setting.Between("reload_interval", w.ReloadInterval, setting.Duration(time.Second), setting.Duration(setting.Day)); err != nil {
			return err
		}
	}
	return setting.Between("max_age", w.MaxAge, setting.Duration(time.Second), setting.Duration(3650*setting.Day))
}

// Watching is the options with their defaults.
func (w Watch) Watching() source.Watch {
	return source.Watch{
		Interval: time.Duration(max(cmp.Or(w.ReloadInterval, defaultReloadInterval), 0)),
		MaxAge:   time.Duration(w.MaxAge),
	}
}
