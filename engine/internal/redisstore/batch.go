package redisstore

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/valkey-io/valkey-go"
)

// maxAttempts bounds how often a request is sent that the server did not run.
const maxAttempts = 3

var errBecameSharded = errors.New("the server became sharded while the request waited")

// exchange sends requests, as a rule in one round trip, and gives each a reply
// or an error. Only what the server says it did not run is sent again, so
// nothing is charged twice.
func (c *connection) exchange(ctx context.Context, requests []*request) {
	for range maxAttempts {
		var space [2][]*request
		c.run(ctx, c.split(space[:0], requests))
		var again []*request
		for _, r := range requests {
			switch {
			case r.err == nil:
			case serverSaid(r.err, "CROSSSLOT"):
				c.sharded.Store(true)
				again = append(again, r)
			case serverSaid(r.err, "LATE ") && !r.claimed.Load():
				// Its caller still waits, so the delay was in this process.
				again = append(again, r)
			}
		}
		if requests = again; len(requests) == 0 {
			return
		}
	}
}

// serverSaid reports whether err is a reply of the server that has this text.
func serverSaid(err error, text string) bool {
	reply, ok := errors.AsType[*valkey.ValkeyError](err)
	return ok && strings.Contains(reply.Error(), text)
}

// run has the script serve each batch, and sends its source if need be.
func (c *connection) run(ctx context.Context, batches [][]*request) {
	var unknown [][]*request
	for i, result := range c.send(ctx, batches, false) {
		if serverErr, ok := valkey.IsValkeyErr(result.Error()); ok && serverErr.IsNoScript() {
			unknown = append(unknown, batches[i])
		} else {
			distribute(result, batches[i])
		}
	}
	for i, result := range c.send(ctx, unknown, true) {
		distribute(result, unknown[i])
	}
}

// split appends requests to batches as runs of the script, keeping their order in a tag.
// It goes by tags and not by slots, as a proxy may hash them in its own way.
func (c *connection) split(batches [][]*request, requests []*request) [][]*request {
	if !c.sharded.Load() {
		for len(requests) > 0 {
			n := min(len(requests), maxBatch)
			batches, requests = append(batches, requests[:n]), requests[n:]
		}
		return batches
	}
	open := make(map[string]int, len(requests))
	for _, r := range requests {
		tag := tagOf(r.keys[0])
		if slices.ContainsFunc(r.keys[1:], func(key string) bool { return tagOf(key) != tag }) {
			r.err = errBecameSharded
		} else if i, found := open[tag]; found && len(batches[i]) < maxBatch {
			batches[i] = append(batches[i], r)
		} else {
			open[tag] = len(batches)
			batches = append(batches, []*request{r})
		}
	}
	return batches
}

func (c *connection) send(ctx context.Context, batches [][]*request, withSource bool) []valkey.ValkeyResult {
	if len(batches) == 0 {
		return nil
	}
	header := c.header()
	commands := make([]valkey.Completed, len(batches))
	for i, batch := range batches {
		var keySpace, argumentSpace [8]string
		keys, arguments := encode(keySpace[:0], append(argumentSpace[:0], header), batch)
		if count := int64(len(keys)); withSource {
			commands[i] = c.client.B().Eval().Script(script().source).Numkeys(count).Key(keys...).Arg(arguments...).Build()
		} else {
			commands[i] = c.client.B().Evalsha().Sha1(script().name).Numkeys(count).Key(keys...).Arg(arguments...).Build()
		}
	}
	return c.client.DoMulti(ctx, commands...)
}

// encode appends the script's keys, and its arguments after the header, as serve.lua reads them.
func encode(keys, arguments []string, batch []*request) (_, _ []string) {
	keys, arguments = slices.Grow(keys, len(batch)), append(arguments, "")
	var rows []byte
	for i, r := range batch {
		keys = append(keys, r.keys...)
		if r.isGuarded() {
			arguments = append(arguments, valkey.BinaryString(r.guardedBody()))
			rows = append(binary.LittleEndian.AppendUint32(append(rows, byte(r.op)+guardedOp), uint32(len(r.keys))), 1)
			continue
		}
		if i > 0 && r.op == batch[i-1].op && !batch[i-1].isGuarded() && bytes.Equal(r.body, batch[i-1].body) {
			rows[len(rows)-1]++
			continue
		}
		arguments = append(arguments, valkey.BinaryString(r.body))
		rows = append(binary.LittleEndian.AppendUint32(append(rows, byte(r.op)), uint32(len(r.keys))), 1)
	}
	arguments[1] = valkey.BinaryString(rows)
	return keys, arguments
}

// header is the script's first argument, which arith.lua reads.
func (c *connection) header() string {
	s := c.store
	deadline := c.serverTime() + s.settings.Timeout + lateAfter
	grace, now := keyGrace, math.Inf(-1)
	if s.clock != nil {
		// Keys expire in real time, however slowly this clock runs.
		grace, now = time.Hour, float64(s.clock())
	}
	header := appendNumbers(make([]byte, 0, 5*numberBytes),
		deadline.Microseconds(), s.leaseLife.Microseconds(), grace.Milliseconds(), int64(boolByte(s.isFull())))
	return valkey.BinaryString(appendFloat(header, now))
}

func distribute(result valkey.ValkeyResult, batch []*request) {
	replies, err := result.ToArray()
	if err == nil && len(replies) != len(batch) {
		err = errBadReply
	}
	for i, r := range batch {
		if r.err = err; err == nil {
			r.reply, r.err = replies[i].ToString()
		}
		if r.err == nil && r.isGuarded() {
			r.err = r.readGuarded()
		}
		if r.err == nil && len(r.reply) < r.replyBytes {
			r.err = errBadReply
		}
	}
}
