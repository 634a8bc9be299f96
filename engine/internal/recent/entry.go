package recent

import (
	"encoding/binary"
	"iter"
	"net/netip"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/browser"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

// The most bytes kept of each text.
const (
	MaxUserAgent = 512
	maxHost      = 255
	maxMethod    = 16
	maxPath      = 256
)

// Entry is a request as a policy saw it, or a later step of such a request.
type Entry struct {
	Time int64
	Step Step
	// Serial ties a request that is Followed to its later steps.
	Serial uint32
	Client netip.Addr

	// An abuse_defense keeps these, and a limiter does not.
	UserAgent, Host, Method, Path string
	// UserAgentCut is set by the log if it kept only the start of UserAgent.
	UserAgentCut bool

	// Key is a limiter's bucket, if Keyed is set: an address or a hash.
	Key   limit.Key
	Keyed bool
	// Quota is the request's own, as from a tier, if OwnQuota is set.
	Quota    limit.Quota
	OwnQuota bool
	// Cost is zero for the limiter's own. In the step Priced it is what the answer reported.
	Cost int64
	// Value is the hash of what a limiter counts the distinct values of.
	Value limit.Key
	// Signs are kept by a limiter that goes by them.
	Signs browser.Signs
	// Navigation is set for a browser's.
	Navigation bool
	// RefusedBeside is set if another limiter of the same directive refused the request.
	RefusedBeside bool
	// Followed is set if the request's later steps are kept.
	Followed bool
	// Status is that of the steps Answered and Abandoned.
	Status int
}

// Step is what happened to a request.
type Step uint8

// The steps.
const (
	Arrived Step = iota
	Answered
	// Abandoned is Answered for a client that has left.
	Abandoned
	// Priced is for an answer that reports its cost.
	Priced
	Ended
)

// An entry is its time, its step and these flags, then the parts that the flags name.
const (
	hasAddress uint16 = 1 << iota
	hasTexts
	hasKey
	hasQuota
	hasCost
	hasValue
	hasSerial
	hasStatus
	userAgentCut
	hasSigns
	navigation
	refusedBeside
)

// mostWithoutTexts is the size of an entry that has every other part.
const mostWithoutTexts = 8 + 1 + 2 + 16 + 16 + 3*8 + 8 + 16 + 4 + 2 + 1

var order = binary.LittleEndian

func flag(bit uint16, set bool) uint16 {
	if set {
		return bit
	}
	return 0
}

// Add copies an entry into the log. It returns the Serial of a request that is Followed.
func (l *Log) Add(e *Entry) (serial uint32) {
	texts := [...]string{cut(e.UserAgent, MaxUserAgent), cut(e.Host, maxHost), cut(e.Method, maxMethod), cut(e.Path, maxPath)}
	textBytes := len(texts[0]) + len(texts[1]) + len(texts[2]) + len(texts[3])
	flags := flag(hasAddress, e.Client.IsValid()) | flag(hasTexts, textBytes > 0) | flag(hasKey, e.Keyed) | flag(hasQuota, e.OwnQuota) |
		flag(hasCost, e.Cost != 0) | flag(hasValue, e.Value != limit.Key{}) | flag(hasSerial, e.Followed || e.Step != Arrived) |
		flag(hasStatus, e.Status != 0) | flag(userAgentCut, len(e.UserAgent) > MaxUserAgent) | flag(hasSigns, e.Signs != 0) |
		flag(navigation, e.Navigation) | flag(refusedBeside, e.RefusedBeside)

	l.mu.Lock()
	defer l.mu.Unlock()
	if serial = e.Serial; e.Followed {
		l.serial++
		serial = l.serial
	}
	b := l.roomFor(mostWithoutTexts+2*len(texts)+textBytes, e.Time)
	if b == nil {
		return serial
	}
	data := order.AppendUint16(append(order.AppendUint64(b.data, uint64(e.Time)), byte(e.Step)), flags)
	if flags&hasAddress != 0 {
		address := e.Client.As16()
		data = append(data, address[:]...)
	}
	if flags&hasTexts != 0 {
		for _, text := range texts {
			data = append(order.AppendUint16(data, uint16(len(text))), text...)
		}
	}
	if flags&hasKey != 0 {
		data = appendKey(data, e.Key)
	}
	if flags&hasQuota != 0 {
		data = order.AppendUint64(order.AppendUint64(order.AppendUint64(data, uint64(e.Quota.Events)), uint64(e.Quota.Window)), uint64(e.Quota.Burst))
	}
	if flags&hasCost != 0 {
		data = order.AppendUint64(data, uint64(e.Cost))
	}
	if flags&hasValue != 0 {
		data = appendKey(data, e.Value)
	}
	if flags&hasSerial != 0 {
		data = order.AppendUint32(data, serial)
	}
	if flags&hasStatus != 0 {
		data = order.AppendUint16(data, uint16(e.Status))
	}
	if flags&hasSigns != 0 {
		data = append(data, byte(e.Signs))
	}
	b.data, b.lastTime = data, e.Time
	return serial
}

func cut(text string, most int) string { return text[:min(len(text), most)] }

func appendKey(data []byte, k limit.Key) []byte {
	return order.AppendUint64(order.AppendUint64(data, k.Hi), k.Lo)
}

// Since yields the entries from a time on, in the order they were added.
// They stay valid after [Snapshot.Close].
func (s *Snapshot) Since(from int64) iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		for _, data := range s.blocks {
			for rest := reader(data); len(rest) > 0; {
				if e := rest.entry(); e.Time >= from && !yield(e) {
					return
				}
			}
		}
	}
}

// reader is what is left of a block.
type reader []byte

func (r *reader) next(size int) (part []byte) {
	part, *r = (*r)[:size], (*r)[size:]
	return part
}

func (r *reader) int64() int64   { return int64(order.Uint64(r.next(8))) }
func (r *reader) uint16() uint16 { return order.Uint16(r.next(2)) }
func (r *reader) key() limit.Key { return limit.Key{Hi: uint64(r.int64()), Lo: uint64(r.int64())} }

func (r *reader) entry() Entry {
	e := Entry{Time: r.int64(), Step: Step(r.next(1)[0])}
	flags := r.uint16()
	has := func(bit uint16) bool { return flags&bit != 0 }
	e.UserAgentCut, e.Navigation, e.RefusedBeside = has(userAgentCut), has(navigation), has(refusedBeside)
	if has(hasAddress) {
		e.Client = netip.AddrFrom16([16]byte(r.next(16))).Unmap()
	}
	if has(hasTexts) {
		for _, text := range [...]*string{&e.UserAgent, &e.Host, &e.Method, &e.Path} {
			*text = string(r.next(int(r.uint16())))
		}
	}
	if e.Keyed = has(hasKey); e.Keyed {
		e.Key = r.key()
	}
	if e.OwnQuota = has(hasQuota); e.OwnQuota {
		e.Quota = limit.Quota{Events: r.int64(), Window: time.Duration(r.int64()), Burst: r.int64()}
	}
	if has(hasCost) {
		e.Cost = r.int64()
	}
	if has(hasValue) {
		e.Value = r.key()
	}
	if has(hasSerial) {
		e.Serial, e.Followed = order.Uint32(r.next(4)), e.Step == Arrived
	}
	if has(hasStatus) {
		e.Status = int(r.uint16())
	}
	if has(hasSigns) {
		e.Signs = browser.Signs(r.next(1)[0])
	}
	return e
}
