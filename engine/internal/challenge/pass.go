// Package challenge lets a browser prove some work in exchange for a pass.
//
// A puzzle is a signed statement of who was asked, when, and for how much work.
// A pass is that puzzle and its solution, which the page's script stores as a
// cookie before it repeats the request. So nothing is redeemed, and no record of
// puzzles is kept. The price is that scripts can read the cookie, and that one
// pass cannot be revoked.
package challenge

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"math/bits"
	"net/netip"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/internal/version"
)

// A puzzle is these fields in base64url, and a dot. A pass appends a solution:
// twelve letters that give the SHA-256 of the whole pass its leading zero bits.
// The whole fits one block of SHA-256, which the script relies on.
//
//	version (1 byte) | flags and difficulty (1) | Unix milliseconds (6) | earner (5) | serial (4) | signature (12)
//
// Version 1 is still read. It holds only within the network that earned it.
//
//	version (1 byte) | difficulty (1) | Unix nanoseconds (8) | signature (16)
const (
	statementBytes, signatureBytes       = 17, 12
	oldStatementBytes, oldSignatureBytes = 10, 16
	solutionLength                       = 12
	puzzleLength, oldPuzzleLength        = 40, 36

	slowFlag, waitingFlag = 0x80, 0x40
)

// MostDifficulty is the most zero bits that the script can look for.
const MostDifficulty = 32

// noWork is the solution of a pass that we hand out ourselves, with a difficulty of zero.
const noWork = "AAAAAAAAAAAA"

var encoding = base64.RawURLEncoding.Strict()

// Client is who asks for a puzzle, or shows a pass.
type Client struct {
	// Scope is the host, or the domain that it shares its passes with.
	Host, Scope string
	Address     netip.Addr
	UserAgent   string
}

// Pass is what a puzzle states.
type Pass struct {
	// Slow is set for a pass that was waited for, and not worked for.
	Slow bool
	// waiting means that the pass holds only from its time of issue.
	waiting    bool
	old        bool
	difficulty int
	issued     time.Time
	// earner stands for the address that was asked, and serial for one of its puzzles.
	// A renewed pass keeps both, and so its counts.
	earner uint64
	serial uint32
}

// Key names the count of the pass's own requests. All solutions of a puzzle have the same.
func (p *Pass) Key() limit.Key {
	if p.old {
		return limit.Key{Lo: uint64(p.serial)} // its earner is wherever it is shown
	}
	return limit.Key{Hi: p.earner, Lo: uint64(p.serial)}
}

// EarnerKey names the count that all passes from one address share.
func (p *Pass) EarnerKey() limit.Key { return limit.Key{Lo: p.earner} }

// beats reports whether the holder is better off with p than with the other pass.
func (p *Pass) beats(other *Pass, now time.Time) bool {
	switch early, otherEarly := p.isEarly(now), other.isEarly(now); {
	case early != otherEarly:
		return otherEarly
	case p.Slow != other.Slow:
		return other.Slow
	case p.old != other.old:
		return other.old
	}
	return p.issued.After(other.issued)
}

// isEarly is true only of a pass that is being waited for. Any other may come from a node whose clock is ahead.
func (p *Pass) isEarly(now time.Time) bool { return p.waiting && now.Before(p.issued) }

// puzzle signs the statement.
func (k *Key) puzzle(p *Pass, c *Client) string {
	var raw [statementBytes + signatureBytes]byte
	binary.BigEndian.PutUint64(raw[5:], p.earner) // the time overwrites its three empty bytes
	binary.BigEndian.PutUint64(raw[:], uint64(p.issued.UnixMilli()))
	raw[0], raw[1] = version.ChallengePass, byte(p.difficulty)
	if p.Slow {
		raw[1] |= slowFlag
	}
	if p.waiting {
		raw[1] |= waitingFlag
	}
	binary.BigEndian.PutUint32(raw[13:], p.serial)
	signature := k.sign(raw[:statementBytes], c.bind())
	copy(raw[statementBytes:], signature[:])
	return string(append(encoding.AppendEncode(make([]byte, 0, puzzleLength), raw[:]), '.'))
}

// shown is a pass as a client showed it. Whether we issued it is yet to be checked.
type shown struct {
	Pass
	raw [statementBytes + signatureBytes]byte
}

// parsePass takes only the one spelling of a puzzle. It does not check the work.
func parsePass(text string) (s shown, ok bool) {
	var letters [puzzleLength]byte
	dot := len(text) - solutionLength - 1
	if dot != puzzleLength-1 && dot != oldPuzzleLength-1 || text[dot] != '.' {
		return s, false
	}
	switch n, err := encoding.Decode(s.raw[:], letters[:copy(letters[:], text[:dot])]); {
	case err != nil:
		return s, false
	case s.raw[0] == version.ChallengePass && n == len(s.raw):
		s.Slow, s.waiting, s.difficulty = s.raw[1]&slowFlag != 0, s.raw[1]&waitingFlag != 0, int(s.raw[1]&^(slowFlag|waitingFlag))
		s.issued = time.UnixMilli(int64(binary.BigEndian.Uint64(s.raw[:]) & (1<<48 - 1)))
		s.earner, s.serial = binary.BigEndian.Uint64(s.raw[5:])&earnerMask, binary.BigEndian.Uint32(s.raw[13:])
		return s, true
	case s.raw[0] == 1 && n == oldStatementBytes+oldSignatureBytes && dot == oldPuzzleLength-1:
		s.old, s.difficulty, s.issued = true, int(s.raw[1]), time.Unix(0, int64(binary.BigEndian.Uint64(s.raw[2:])))
		s.serial = binary.BigEndian.Uint32(s.raw[oldStatementBytes:])
		return s, true
	}
	return s, false
}

func showsWork(text string, difficulty int) bool {
	var buffer [puzzleLength + solutionLength]byte
	sum := sha256.Sum256(buffer[:copy(buffer[:], text)])
	return bits.LeadingZeros64(binary.BigEndian.Uint64(sum[:])) >= difficulty
}

// best finds the best pass among a request's cookies that one of the keys issued to this client
// within the lifetime. It may be one that is still being waited for. cookie is the name of its cookie.
func (ring *keyring) best(cookies string, c *Client, lifetime time.Duration, now time.Time) (best Pass, cookie string) {
	// These are made once, so that trying another pass does not cost more for a long User-Agent.
	var bound, oldBound binding
	for name, text := range passesIn(cookies) {
		s, ok := parsePass(text)
		if !ok || now.Sub(s.issued) >= lifetime || cookie != "" && !s.beats(&best, now) || !showsWork(text, s.difficulty) {
			continue
		}
		statement, signature, to := s.raw[:statementBytes], s.raw[statementBytes:], &bound
		if s.old {
			statement, signature, to = s.raw[:oldStatementBytes], s.raw[oldStatementBytes:][:oldSignatureBytes], &oldBound
			s.earner = ring.current.earner(c.Address)
		}
		switch {
		case *to != binding{}:
		case s.old:
			oldBound = c.bindOld()
		default:
			bound = c.bind()
		}
		if ring.current.signed(statement, signature, *to) || ring.earlier != nil && ring.earlier.signed(statement, signature, *to) {
			best, cookie = s.Pass, name
		}
	}
	return best, cookie
}
