// Package recent keeps the latest requests in a bounded amount of memory.
package recent

import (
	"encoding/binary"
	"iter"
	"net/netip"
	"slices"
	"sync"
)

// The most bytes kept of each text.
const (
	MaxUserAgent = 512
	maxHost      = 255
	maxMethod    = 16
	maxPath      = 256
)

const (
	// Requests are packed into blocks, which hold no pointers for the garbage
	// collector to follow. The oldest block is dropped whole.
	blockSize = 32 << 10
	// An entry is its time, its address, its flags, and four texts after their lengths.
	timeSize, addressSize = 8, 16
	entryOverhead         = timeSize + addressSize + 1 + 4*2

	hasAddress   = 1 << 0
	userAgentCut = 1 << 1
)

// Request is what a [Ring] keeps of one request.
type Request struct {
	Time                          int64
	Client                        netip.Addr
	UserAgent, Host, Method, Path string
	// UserAgentCut is set by the ring if it kept only the start of UserAgent.
	UserAgentCut bool
}

// Ring holds copies of the latest requests. It takes memory as it fills, and
// allocates nothing once it is full.
type Ring struct {
	maxRequests, maxBlocks int

	mu       sync.Mutex
	blocks   []block
	requests int
	// droppedUntil is the time of the last request that was dropped.
	droppedUntil int64
	// readers counts the open snapshots, whose blocks must not be reused.
	readers int
}

type block struct {
	data     []byte
	requests int
	lastTime int64
}

// NewRing returns a ring that holds at most this many requests and bytes.
func NewRing(maxRequests, maxBytes int) *Ring {
	return &Ring{maxRequests: maxRequests, maxBlocks: max(maxBytes/blockSize, 1)}
}

// Add copies a request into the ring.
func (r *Ring) Add(request *Request) {
	texts := [...]string{
		cut(request.UserAgent, MaxUserAgent), cut(request.Host, maxHost), cut(request.Method, maxMethod), cut(request.Path, maxPath),
	}
	var flags byte
	if request.Client.IsValid() {
		flags |= hasAddress
	}
	if len(request.UserAgent) > MaxUserAgent {
		flags |= userAgentCut
	}
	address := request.Client.As16()

	r.mu.Lock()
	defer r.mu.Unlock()
	b := r.roomFor(entryOverhead + len(texts[0]) + len(texts[1]) + len(texts[2]) + len(texts[3]))
	data := binary.LittleEndian.AppendUint64(b.data, uint64(request.Time))
	data = append(append(data, address[:]...), flags)
	for _, text := range texts {
		data = append(binary.LittleEndian.AppendUint16(data, uint16(len(text))), text...)
	}
	b.data, b.lastTime = data, request.Time
	b.requests++
	r.requests++
}

func cut(text string, most int) string { return text[:min(len(text), most)] }

// roomFor returns a block that may take one more entry of this size.
func (r *Ring) roomFor(size int) *block {
	if len(r.blocks) == 0 {
		r.blocks = append(r.blocks, block{})
	}
	last := &r.blocks[len(r.blocks)-1]
	if len(last.data)+size <= blockSize && r.requests < r.maxRequests {
		// Only the first block grows, so that a quiet site's ring stays small.
		if needed := len(last.data) + size; needed > cap(last.data) {
			last.data = append(make([]byte, 0, min(2*needed, blockSize)), last.data...)
		}
		return last
	}
	var spare []byte
	// Leaving room for a whole block of entries keeps the next block from ending early.
	for len(r.blocks) >= r.maxBlocks || len(r.blocks) > 0 && r.requests+blockSize/entryOverhead > r.maxRequests {
		oldest := r.blocks[0]
		r.blocks = slices.Delete(r.blocks, 0, 1)
		r.requests, r.droppedUntil = r.requests-oldest.requests, oldest.lastTime
		if r.readers == 0 && cap(oldest.data) == blockSize {
			spare = oldest.data[:0]
		}
	}
	if spare == nil {
		spare = make([]byte, 0, blockSize)
	}
	r.blocks = append(r.blocks, block{data: spare})
	return &r.blocks[len(r.blocks)-1]
}

// Snapshot is a ring's requests at one moment. Reading it holds up no [Ring.Add].
type Snapshot struct {
	// DroppedUntil is the time of the last request that the ring has dropped,
	// or zero if it has dropped none.
	DroppedUntil int64

	ring   *Ring
	blocks []block
}

// Snapshot returns the requests held now. It must be closed.
func (r *Ring) Snapshot() *Snapshot {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.readers++
	return &Snapshot{r.droppedUntil, r, slices.Clone(r.blocks)}
}

// Close lets the ring reuse the snapshot's memory.
func (s *Snapshot) Close() {
	s.ring.mu.Lock()
	defer s.ring.mu.Unlock()
	s.ring.readers--
}

// Since yields the requests from a time on, in the order they were added.
// They stay valid after [Snapshot.Close].
func (s *Snapshot) Since(from int64) iter.Seq[Request] {
	return func(yield func(Request) bool) {
		for _, b := range s.blocks {
			texts := string(b.data)
			for at := 0; at < len(b.data); {
				request := Request{Time: int64(binary.LittleEndian.Uint64(b.data[at:]))}
				address, flags := [addressSize]byte(b.data[at+timeSize:]), b.data[at+timeSize+addressSize]
				if flags&hasAddress != 0 {
					request.Client = netip.AddrFrom16(address).Unmap()
				}
				request.UserAgentCut = flags&userAgentCut != 0
				at += timeSize + addressSize + 1
				for _, text := range [...]*string{&request.UserAgent, &request.Host, &request.Method, &request.Path} {
					end := at + 2 + int(binary.LittleEndian.Uint16(b.data[at:]))
					*text, at = texts[at+2:end], end
				}
				if request.Time >= from && !yield(request) {
					return
				}
			}
		}
	}
}
