package control

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"regexp"
	"slices"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/key"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/engine/internal/replay"
	"github.com/caddyguard/caddy-guard/engine/internal/setting"
)

// Question is what an operator knows of a client.
type Question struct {
	Address netip.Addr
	// Network is valid if one was asked about. Address is then its first.
	Network netip.Prefix
	// Peer is not valid where a proxy may be in between, and its address was not given.
	Peer netip.Addr
	// Key is the value of whatever a limiter counts by, or its hashed form.
	Key string
	// Hashed is Key, if that is in the hashed form.
	Hashed []limit.Key
	// Values are the attributes that were given by name.
	Values map[key.Name]string
	// Request is set if a URL was given: the request as it gets to the policy.
	// For a value that is not known, its error says how to give it.
	Request key.Attributes
	// Crawler is who the given User-Agent claims to be, if anyone.
	Crawler *api.Crawler
	// Cost is what the gate charges in place of the limiter's own cost, and Spent
	// what the request has been charged by the same limiter on its way.
	Cost, Spent int64
	// Time is when it is asked, on the events' clock. Zero is now.
	Time int64
}

// QuestionOf checks a request.
func QuestionOf(r api.ExplainRequest) (Question, error) {
	q := Question{Key: r.Key, Values: map[key.Name]string{}}
	addresses, err := parseAddresses(r.Address)
	// A network is what top shows for an IPv6 client; its first address stands for it.
	if q.Address = parseNetwork(addresses).Addr(); !q.Address.IsValid() {
		if key.LooksLikeAddress(r.Address) && err != nil {
			return q, err
		}
		return q, setting.Problem("address", "explain needs the client's address, such as 203.0.113.7: give a key beside it, with --key")
	}
	if network := parseNetwork(addresses); !network.IsSingleIP() {
		q.Network = network
	}
	if q.Peer = key.ParseAddress(cmp.Or(r.Peer, q.Address.String())); !q.Peer.IsValid() {
		return q, setting.Problem("peer", fmt.Sprintf("%.80q is not an address: write one such as 10.0.0.2", r.Peer))
	}
	for _, name := range slices.Sorted(maps.Keys(r.Headers)) {
		attribute, err := key.ParseAttribute("header:"+name, 0)
		if err != nil {
			return q, fmt.Errorf("headers: %w", err)
		}
		q.Values[key.NameOf(&attribute)] = r.Headers[name]
	}
	for _, text := range slices.Sorted(maps.Keys(r.Attributes)) {
		attribute, err := key.ParseAttribute(text, 0)
		if err != nil {
			return q, fmt.Errorf("attributes: %w", err)
		}
		q.Values[key.NameOf(&attribute)] = r.Attributes[text]
	}
	q.Hashed, err = parseHashed(r.Key)
	return q, err
}

var hashedKeyLike = regexp.MustCompile(`^` + key.HashedPrefix + `[[:xdigit:]]*$`)

// parseHashed returns the keys that a text gives in their hashed form, if it does.
func parseHashed(text string) ([]limit.Key, error) {
	keys, ok := key.ParseHashed(text)
	if !ok && hashedKeyLike.MatchString(text) {
		return nil, fmt.Errorf("a hashed key is %q and 30 hex digits: copy all of it from `caddy guard top`", key.HashedPrefix)
	}
	return keys, nil
}

// Answers are a question as the attributes of an event.
type Answers struct {
	Question
	// keyed is the attribute that the question's key is the value of.
	keyed key.Name
	// missing says, for each attribute that was read and is not known, how to give it.
	missing map[key.Name]string
}

// Answers takes the question's Key as the value of the one part of spec that
// nothing else gives. spec may be nil.
func (q Question) Answers(spec *key.Spec) *Answers {
	answers := &Answers{Question: q}
	if spec != nil {
		if open := q.openPart(spec); len(open) > 0 {
			answers.keyed = key.NameOf(&open[0])
		}
	}
	return answers
}

// Attribute implements [key.Attributes]. What is not known reads as empty.
func (a *Answers) Attribute(attribute *key.Attribute) (string, error) {
	name := key.NameOf(attribute)
	given, isGiven := a.Values[name]
	howToGive := giveAttribute(attribute)
	if a.Request != nil {
		value, err := a.Request.Attribute(attribute)
		why, lacking := errors.AsType[replay.UnrecordedError](err)
		// A header that was given is in the request, unless a handler has changed it since.
		if !lacking && (err != nil || value != "" || isGiven && name.Kind == key.AttributeHeader) {
			return value, err
		}
		howToGive = string(why)
	}
	switch {
	case isGiven:
		return given, nil
	case name == a.keyed && a.Key != "":
		return key.NormalizeGiven(attribute, a.Key), nil
	case a.Request == nil && a.Address.IsValid() && (name.Kind == key.AttributeZoneKey || key.IsAddress(*attribute)):
		return a.Address.String(), nil
	case howToGive != "":
		if a.missing == nil {
			a.missing = map[key.Name]string{}
		}
		a.missing[name] = howToGive
	}
	return "", nil
}

// Missing says how to give the first of the attributes that was read and is not
// known, or is empty.
func (a *Answers) Missing(attributes ...key.Attribute) string {
	for i := range attributes {
		if howToGive := a.missing[key.NameOf(&attributes[i])]; howToGive != "" {
			return howToGive
		}
	}
	return ""
}

func giveAttribute(a *key.Attribute) string {
	switch name := key.NameOf(a); {
	case name == key.NameOf(key.UserAgent):
		return "it needs the User-Agent: give --user-agent <text>"
	case name.Kind == key.AttributeHeader:
		return fmt.Sprintf("it needs the %s header: give --header '%[1]s: <value>'", a.Name)
	}
	return fmt.Sprintf("it needs %s: give --attribute '%[1]s=<value>'", a)
}

// knows reports whether the question has a value for the attribute, its Key aside.
func (q Question) knows(a key.Attribute) bool {
	if q.Request != nil && a.Kind != key.AttributeClientIP {
		if value, _ := q.Request.Attribute(&a); value != "" { // an error comes with no value
			return true
		}
	}
	return q.Values[key.NameOf(&a)] != ""
}

// openPart returns the one part of the key that the question has no named
// value for, less its addresses. With several, a bare key could be any of them.
func (q Question) openPart(spec *key.Spec) (open []key.Attribute) {
	for _, alternatives := range spec.Parts {
		if slices.ContainsFunc(alternatives, q.knows) {
			continue
		}
		values := slices.DeleteFunc(slices.Clone(alternatives), key.IsAddress)
		if len(values) > 0 && open != nil {
			return nil
		}
		if len(values) > 0 {
			open = values
		}
	}
	return open
}

// hashedKeysOf returns every hashed key that the policies could hold the client under.
func hashedKeysOf(policies []policy, q Question) ([]limit.Key, error) {
	keys, err := parseHashed(q.Key)
	if keys != nil || err != nil {
		return keys, err
	}
	for _, p := range policies {
		spec := cmp.Or(p.Keys, p.SharesBy)
		if spec == nil || len(spec.Parts) == 0 {
			continue
		}
		// The zero attribute tries the key with the address alone.
		for _, attribute := range append(q.openPart(spec), key.Attribute{}) {
			if k, _, err := spec.Of(q.Address, &Answers{Question: q, keyed: key.NameOf(&attribute)}); err == nil && key.IsHashed(k) && !slices.Contains(keys, k) {
				keys = append(keys, k)
			}
		}
	}
	return keys, nil
}
