// Package bans says who is banned, why and until when. One [Table] holds the
// bans of every limiter, apart from their buckets, and a [Keeper] copies its
// changes to storage and to the fleet in the background.
//
// A ban is one record, and so is its lifting. Of two records for one client and
// policy the later one wins, so copies agree in whatever order they are merged.
// The price is that a record is kept for as long as any that it replaced.
package bans

import (
	"net/netip"
	"strings"
	"time"
	"unicode"

	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

// The most bytes that a ban keeps of what its client sent.
const (
	maxHost = 64
	maxPath = 128
)

// Millis is a time on the wall clock, in Unix milliseconds.
type Millis int64

// Time is the date in UTC.
func (m Millis) Time() time.Time { return time.UnixMilli(int64(m)).UTC() }

// Sub is the time from an earlier moment to this one.
func (m Millis) Sub(earlier Millis) time.Duration { return time.Duration(m-earlier) * time.Millisecond }

func (m Millis) add(d time.Duration) Millis { return m + Millis(d.Milliseconds()) }

// Scope is what decides whether a ban holds under some config.
type Scope struct {
	Policy string
	// Bits is the length of the banned network, and zero for a hashed key.
	Bits       uint8
	Everywhere bool
	// Shadow marks a ban that a limiter in log_only would have made.
	Shadow bool
	// Doubtful marks the ban of an offence that a page could have induced. It asks a
	// pass of the client's browsers, and leaves its other programs alone.
	Doubtful bool
}

// Ban is the latest that is known of one client under one policy.
type Ban struct {
	Scope
	// Key is who is banned, and Bucket the key that went over the rate. They
	// differ when a key of several parts earns a ban of its address.
	Key, Bucket limit.Key
	// Client is the address that earned the ban, if there was one.
	Client netip.Addr
	// Reason and Rate say what was broken, and Host and Path by which request.
	Reason, Rate, Host, Path string
	// Origin and Scenario are those of a decision of CrowdSec's, which is only listed beside the table's bans.
	Origin, Scenario string
	// Offence is 1 for the first ban since the client was last forgotten.
	Offence int
	// Lifted means that the ban was ended before its time.
	Lifted     bool
	Start, End Millis
	// Retry is when the rate has room again, if that is after End.
	Retry Millis
	// Forget is when the offence no longer counts towards the next.
	Forget Millis

	// changed orders the records of one client and policy.
	changed Millis
	// keep is when neither this record nor any that it replaced matters any more.
	keep Millis
}

// Terms are a limiter's options `ban` and `forget`.
type Terms struct {
	// Durations are those of the first offence, the second and so on. The last repeats.
	Durations []time.Duration
	Forget    time.Duration
}

func (t Terms) duration(offence int) time.Duration {
	return t.Durations[min(offence, len(t.Durations))-1]
}

// Printable cuts what a client or another server sent to a length, and replaces whatever could
// move a cursor or reorder a line.
func Printable(text string, most int) string {
	const ellipsis = "…"
	text = strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return unicode.ReplacementChar
	}, text[:min(len(text), most+1)])
	if len(text) > most {
		return strings.ToValidUTF8(text[:most-len(ellipsis)], "") + ellipsis
	}
	return text
}
