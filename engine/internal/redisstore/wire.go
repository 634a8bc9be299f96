package redisstore

import (
	"encoding/binary"
	"errors"
	"math"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/limit"
)

// Requests and replies are packed bytes and little-endian doubles, which the
// script reads far faster than it would parse text.

// operation is numbered as in script.lua.
type operation byte

const (
	opTake operation = iota
	opQueue
	opLeave
	opPeek
	opGiveBack
	opLook
	opReplace
	opResetCopied
	opRenew
	opReset
	opProbe
	opAudit
	opReadShared
	opSwapShared
	opCensus
	opBanEnd
)

// movesExpiry reports the operations whose replies end in moves.
func (op operation) movesExpiry() bool {
	return op <= opQueue || op == opGiveBack || op == opReplace || op == opResetCopied
}

// The sizes of a number, and of RESULT and MOVE in arith.lua.
const (
	numberBytes = 8
	resultBytes = 4 + 5*numberBytes
	moveBytes   = 2 * numberBytes
)

// unstored is UNSTORED in arith.lua.
const unstored = 255

var errBadReply = errors.New("the server's reply is not one that the script gives")

func appendNumbers(request []byte, numbers ...int64) []byte {
	for _, number := range numbers {
		request = appendFloat(request, float64(number))
	}
	return request
}

func appendFloat(request []byte, number float64) []byte {
	return binary.LittleEndian.AppendUint64(request, math.Float64bits(number))
}

// numberAt reads the index-th number of a reply that is long enough.
func numberAt(reply string, index int) int64 {
	bits := binary.LittleEndian.Uint64([]byte(reply[index*numberBytes:][:numberBytes]))
	return int64(math.Float64frombits(bits))
}

func boolByte(set bool) byte {
	if set {
		return 1
	}
	return 0
}

// traitOf is NO_DEBT or KEEPS_WINDOWS in arith.lua, or zero.
func traitOf(l *limit.Limiter) byte { return boolByte(l.NoDebt) + 2*boolByte(l.KeepsWindows) }

// sizeOf is the most of a charge's quota that can be in use at once.
func sizeOf(c *limit.Charge) int64 {
	if c.Quota.Events > 0 && c.Quota.Burst > 0 && c.Limiter.Buckets.Algorithm() == limit.TokenBucket {
		return c.Quota.Burst
	}
	return c.Quota.Events
}

// addCharge adds a charge to the request, with its bucket, its slots or both.
func (r *request) addCharge(s *Store, c *limit.Charge, bucket, slots bool) {
	n := s.namespace
	var algorithm limit.Algorithm
	var window, size, concurrent int64
	if bucket {
		algorithm, window, size = c.Limiter.Buckets.Algorithm(), max(c.Quota.Window.Microseconds(), 1), sizeOf(c)
		r.addBucket(s, c.Limiter, c.Key)
	}
	if slots {
		concurrent = c.Limiter.Concurrent
		r.keys = append(r.keys, n.slotsKey(c.Limiter, c.Key))
	}
	r.body = append(r.body, byte(algorithm), boolByte(c.Shadow), boolByte(c.Limiter.CountOnly), byte(c.Limiter.Spending), traitOf(c.Limiter))
	r.body = appendNumbers(r.body, c.Quota.Events, window, size, c.Cost,
		c.Limiter.Ban.Microseconds(), concurrent, int64(c.Receipt.Lease), c.Receipt.At)
	if algorithm == limit.FixedWindow {
		now := time.Now().UnixMicro()
		if s.clock != nil {
			now = s.clock()
		}
		bounds := c.Limiter.Calendar.Around(now, c.Quota.Window)
		r.body = appendNumbers(appendNumbers(r.body, bounds[:]...), window)
		if own := c.Limiter.OwnWindow; own != 0 && own != c.Quota.Window {
			bounds, window = c.Limiter.Calendar.Around(now, own), own.Microseconds()
		}
		r.body = appendNumbers(appendNumbers(r.body, bounds[:]...), window)
	}
}

// readResult fills in the charge from the index-th result of a reply. It
// returns how long a refusal stands if nothing is refunded or reset.
func readResult(reply string, index int, c *limit.Charge) (stands time.Duration) {
	result := reply[index*resultBytes:]
	if result[0] == unstored {
		c.Result = limit.Result{StoreFull: true}
		return 0
	}
	numbers := result[4:]
	span := func(index int) time.Duration { return time.Duration(numberAt(numbers, index)) * time.Microsecond }
	lease := c.Receipt.Lease
	c.Result = limit.Result{
		Verdict:   limit.Verdict(result[0]),
		Crossed:   result[1] == 1,
		Spent:     result[2] == 1,
		Holding:   result[3] == 1,
		Wait:      span(0),
		Remaining: max(numberAt(numbers, 1), 0),
		Excess:    max(-numberAt(numbers, 1), 0),
		Reset:     span(2),
		Receipt:   limit.Receipt{At: numberAt(numbers, 3), Remote: true},
	}
	if c.Holding {
		c.Receipt.Lease = lease
	}
	return span(4)
}
