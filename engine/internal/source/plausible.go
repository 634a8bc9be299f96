package source

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"net/netip"
	"slices"

	"github.com/caddyguard/caddy-guard/engine/internal/fetch"
	"github.com/caddyguard/caddy-guard/engine/internal/iprange"
)

const (
	// A list of fewestToShrink entries or more may not lose nine tenths of them unseen.
	fewestToShrink = 50
	// mostGrowth is the share of a family's public addresses that a list may not gain unseen.
	mostGrowth = 1.0 / 16
)

// family is IPv4 or IPv6.
type family struct {
	name string
	// public are the addresses that a visitor from the internet can have.
	public []iprange.Range
}

var families = []family{
	newFamily("IPv4", "0.0.0.0/0", "0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16", "172.16.0.0/12", "192.168.0.0/16", "224.0.0.0/3"),
	newFamily("IPv6", "2000::/3"),
}

func newFamily(name, all string, except ...string) family {
	var b iprange.Builder
	b.Add(iprange.FromPrefix(netip.MustParsePrefix(all)), 1)
	for _, prefix := range except {
		b.Add(iprange.FromPrefix(netip.MustParsePrefix(prefix)), 0)
	}
	f := family{name: name}
	for r := range b.Narrowest().All() {
		f.public = append(f.public, r)
	}
	return f
}

// count is about how many of the family's public addresses are in r.
func (f family) count(r iprange.Range) (count float64) {
	for _, public := range f.public {
		first, last := r.First, r.Last
		if first.Less(public.First) {
			first = public.First
		}
		if public.Last.Less(last) {
			last = public.Last
		}
		if !last.Less(first) {
			count += distance(first, last) + 1
		}
	}
	return count
}

func distance(first, last netip.Addr) (difference float64) {
	from, to := first.As16(), last.As16()
	for i := range from {
		difference = difference*256 + float64(to[i]) - float64(from[i])
	}
	return difference
}

// share adds up the ranges as a part of the family's public addresses. An overlap counts twice.
func (f family) share(ranges iter.Seq[iprange.Range]) float64 {
	var count, all float64
	for r := range ranges {
		if r.First.Is4() == f.public[0].First.Is4() {
			count += f.count(r)
		}
	}
	for _, public := range f.public {
		all += f.count(public)
	}
	return count / all
}

// without yields the addresses of ranges that are not in holes.
func without(ranges, holes iter.Seq[iprange.Range]) iter.Seq[iprange.Range] {
	var b iprange.Builder
	for hole := range holes {
		b.Add(hole, 0)
	}
	for r := range ranges {
		b.Add(r, 1)
	}
	return Ranges(b.FirstMatch().All())
}

// Ranges leaves out the values, for [Format.Listed].
func Ranges(valued iter.Seq2[iprange.Range, uint32]) iter.Seq[iprange.Range] {
	return func(yield func(iprange.Range) bool) {
		valued(func(r iprange.Range, _ uint32) bool { return yield(r) })
	}
}

// vetDownload returns an error for an answer that must not replace old, or a [fetch.Doubt]
// for one that may once it is trusted. Nothing is doubted in an answer that is trusted.
func (f *File[T]) vetDownload(old, next *parsed[T], trusted bool) error {
	var growth error
	for _, family := range families {
		// Nearly every list is too small for either test, which both sort it.
		if f.format.Listed == nil || family.share(f.format.Listed(next.value)) < mostGrowth {
			continue
		}
		if family.share(without(slices.Values(family.public), f.format.Listed(next.value))) == 0 {
			return fmt.Errorf("%s: the answer lists every public %s address, and %w; check the URL", f.path, family.name, fetch.ErrHarmful)
		}
		if trusted || old.missing {
			continue
		}
		if gain := family.share(without(f.format.Listed(next.value), f.format.Listed(old.value))); gain >= mostGrowth {
			growth = fetch.Doubt{Reason: fmt.Sprintf("it adds %.0f%% of all public %s addresses", 100*gain, family.name)}
		}
	}
	if trusted {
		return nil
	}
	var own, shrinking error
	if f.format.VetDownload != nil {
		own = f.format.VetDownload(old.value, next.value)
	}
	switch had, has := old.info.Entries, next.info.Entries; {
	case had > 0 && has == 0:
		shrinking = fetch.Doubt{Reason: "it has no address any more", Passes: true}
	case had >= fewestToShrink && has*10 <= had:
		shrinking = fetch.Doubt{Reason: fmt.Sprintf("it has lost nine tenths or more of the %d entries", had), Passes: true}
	}
	if err := gravest(growth, own, shrinking); err != nil {
		return fmt.Errorf("%s: %w", f.path, err)
	}
	return nil
}

// gravest prefers an error to a doubt, and a doubt that lasts to one that passes.
func gravest(errs ...error) error {
	var failure, lasting, passing error
	for _, err := range errs {
		switch doubt, doubted := errors.AsType[fetch.Doubt](err); {
		case !doubted:
			failure = cmp.Or(failure, err)
		case doubt.Passes:
			passing = cmp.Or(passing, err)
		default:
			lasting = cmp.Or(lasting, err)
		}
	}
	return cmp.Or(failure, lasting, passing)
}
