package redisstore

import (
	"context"
	"encoding/binary"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/valkey-io/valkey-go"
)

var errBecameCluster = errors.New("the server became a Cluster while the request waited")

// exchange sends requests in one round trip, and gives each a reply or an error.
func (c *connection) exchange(ctx context.Context, requests []*request) {
	batches := c.split(requests)
	var unknown [][]*request
	for i, result := range c.send(ctx, batches, false) {
		if serverErr, ok := valkey.IsValkeyErr(result.Error()); ok && serverErr.IsNoScript() {
			unknown = append(unknown, batches[i])
		} else {
			distribute(result, batches[i])
		}
	}
	// A server that does not know the script has run nothing, so this is the
	// one retry that cannot charge twice.
	for i, result := range c.send(ctx, unknown, true) {
		distribute(result, unknown[i])
	}
}

// split groups requests into runs of the script, keeping their order in a slot.
func (c *connection) split(requests []*request) [][]*request {
	if !c.cluster {
		return slices.Collect(slices.Chunk(requests, maxBatch))
	}
	var batches [][]*request
	open := make(map[int]int, len(requests))
	for _, r := range requests {
		slot := slotOf(r.keys[0])
		if slices.ContainsFunc(r.keys[1:], func(key string) bool { return slotOf(key) != slot }) {
			r.err = errBecameCluster
		} else if i, found := open[slot]; found && len(batches[i]) < maxBatch {
			batches[i] = append(batches[i], r)
		} else {
			open[slot] = len(batches)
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
		keys, arguments := make([]string, 0, 2*len(batch)), make([]string, 2, 2+len(batch))
		contents := make([]byte, 0, 5*len(batch))
		for _, r := range batch {
			keys, arguments = append(keys, r.keys...), append(arguments, valkey.BinaryString(r.body))
			contents = binary.LittleEndian.AppendUint32(append(contents, byte(r.op)), uint32(len(r.keys)))
		}
		arguments[0], arguments[1] = header, valkey.BinaryString(contents)
		if count := int64(len(keys)); withSource {
			commands[i] = c.client.B().Eval().Script(script).Numkeys(count).Key(keys...).Arg(arguments...).Build()
		} else {
			commands[i] = c.client.B().Evalsha().Sha1(scriptName).Numkeys(count).Key(keys...).Arg(arguments...).Build()
		}
	}
	return c.client.DoMulti(ctx, commands...)
}

// header is the script's first argument, which arith.lua reads.
func (c *connection) header() string {
	s := c.store
	deadline := s.uptime() + time.Duration(c.skew.Load()) + s.settings.Timeout + lateAfter
	grace, now := time.Second, math.Inf(-1)
	if s.clock != nil {
		// Keys expire in real time, however slowly this clock runs.
		grace, now = time.Hour, float64(s.clock())
	}
	header := appendNumbers(make([]byte, 0, 4*numberBytes), deadline.Microseconds(), s.leaseLife.Microseconds(), grace.Milliseconds())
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
		if r.err == nil && len(r.reply) < r.replyBytes {
			r.err = errBadReply
		}
	}
}
