package engine

import (
	"github.com/caddyguard/caddy-guard/engine/internal/setting"
)

// List is a JSON array of strings. One value alone is read as a list of one.
type List = setting.List

// KeyList is the [List] of a limiter's key, in which [] differs from no list at all.
type KeyList = setting.KeyList

// Duration is a string such as "90s", "1h30m" or "7d" in JSON, or nanoseconds.
type Duration = setting.Duration

// Off is the reload_interval that turns watching off.
const Off = setting.Off

// ParseDuration reads a positive duration; "d" is 24 hours.
func ParseDuration(text string) (Duration, error) { return setting.ParseDuration(text) }

// Size is a number of bytes, or in JSON also a string such as "64MiB" or "off".
type Size = setting.Size

// SizeOff is the size "off".
const SizeOff = setting.SizeOff

// ParseSize reads a positive size, or "off".
func ParseSize(text string) (Size, error) { return setting.ParseSize(text) }

// Rate is a number of events in a window, written "600/m" or "5/15m".
// The zero value is no rate.
type Rate = setting.Rate

// LooksLikeRate tells a rate, even a misspelled one, from a policy's name.
func LooksLikeRate(text string) bool { return setting.LooksLikeRate(text) }

// ParseCount reads a whole number that may end in k, M or G.
func ParseCount(text string) (int64, error) { return setting.ParseCount(text) }

// ParseRate reads "<n>/<window>".
func ParseRate(text string) (Rate, error) { return setting.ParseRate(text) }
