package redisstore

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/valkey-io/valkey-go"
)

var sharedLogScript = valkey.NewLuaScript(readLua("shared_log.lua"))

const (
	// An entry starts with three numbers and its id.
	logIDBytes   = 8
	logHeadBytes = 3*numberBytes + logIDBytes
	// logClaimLife is how long one node has to itself for shortening a log.
	logClaimLife = time.Minute
)

// Log is a list of batches that every node adds to and reads. Its calls go past
// the queue of decisions, and their failures do not count against the store.
type Log struct {
	store *Store
	name  string
}

// Log returns the shared log with this name. It asks the store nothing.
func (s *Store) Log(name string) Log { return Log{s, name} }

// LogCursor is the last entry that a reader has seen. The zero value is none.
type LogCursor struct {
	number int64
	id     string
}

// LogPage is some entries of a log.
type LogPage struct {
	Batches [][]byte
	Next    LogCursor
	// Restarted means that the cursor's entry is gone, so the page starts the log.
	Restarted bool
	// More means that the log goes on after the page.
	More bool
	// Records is the sum over the whole log. It is zero beside an empty page.
	Records int
}

// Append adds a batch. After an error it may have been added or not.
func (l Log) Append(ctx context.Context, batch []byte, records int) error {
	var id [logIDBytes]byte
	rand.Read(id[:])
	_, err := l.run(ctx, "append", strconv.Itoa(records), string(id[:]), valkey.BinaryString(batch))
	return err
}

// Read returns the entries after a cursor, about a megabyte at a time.
func (l Log) Read(ctx context.Context, after LogCursor) (LogPage, error) {
	reply, err := l.run(ctx, "read", strconv.FormatInt(after.number, 10), after.id)
	if err != nil {
		return LogPage{}, err
	}
	if len(reply) < 3 {
		return LogPage{}, errForeignLog
	}
	// For a reader that has seen nothing, the start is no restart.
	page := LogPage{Next: after, Restarted: reply[0] != "" && after != LogCursor{}, More: reply[1] != ""}
	if page.Records, _ = strconv.Atoi(reply[2]); page.Restarted {
		page.Next = LogCursor{}
	}
	for _, entry := range reply[3:] {
		if len(entry) < logHeadBytes {
			return LogPage{}, errForeignLog
		}
		page.Batches = append(page.Batches, []byte(entry[logHeadBytes:]))
		page.Next = LogCursor{numberAt(entry, 0), entry[logHeadBytes-logIDBytes : logHeadBytes]}
	}
	return page, nil
}

// Claim reports whether this node is the one to shorten the log for now.
func (l Log) Claim(ctx context.Context) (bool, error) {
	reply, err := l.run(ctx, "claim", strconv.FormatInt(logClaimLife.Milliseconds(), 10))
	return err == nil && len(reply) == 1 && reply[0] != "", err
}

// Trim drops the entries before the cursor's, if that is still in the log.
func (l Log) Trim(ctx context.Context, before LogCursor) error {
	_, err := l.run(ctx, "trim", strconv.FormatInt(before.number, 10), before.id)
	return err
}

// ErrLogRefused marks a failure of the log on a server that does answer.
var ErrLogRefused = errors.New("the server refuses the log")

var errForeignLog = fmt.Errorf("%w: it holds what caddy-guard did not write", ErrLogRefused)

func (l Log) run(ctx context.Context, operation string, arguments ...string) ([]string, error) {
	s := l.store
	d := s.newDeadline(s.patience())
	defer d.stop()
	d.cancelled = ctx.Done()
	c, err := s.awaitConnection(&d)
	if err != nil {
		return nil, err
	}
	key := string(s.namespace) + "log:{" + l.name + "}"
	arguments = append([]string{operation, strconv.FormatInt(sharedLife.Milliseconds(), 10)}, arguments...)

	// The client's calls can outlast their context, so the caller waits apart.
	call, cancel := context.WithCancel(ctx)
	defer cancel()
	var reply []string
	var failure error
	done := make(chan struct{})
	go func() {
		defer close(done)
		reply, failure = sharedLogScript.Exec(call, c.client, []string{key, key + "claim"}, arguments).AsStrSlice()
	}()
	if !d.await(done) {
		return nil, timeoutError(s.patience())
	}
	if _, answered := valkey.IsValkeyErr(failure); answered {
		return nil, fmt.Errorf("%w: %w", ErrLogRefused, failure)
	}
	return reply, failure
}
