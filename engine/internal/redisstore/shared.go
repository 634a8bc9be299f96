package redisstore

import (
	"context"
	"time"
)

// sharedLife is how long a shared document outlasts its last reader.
const sharedLife = 35 * 24 * time.Hour

// ReadShared returns a document that all nodes share, and its revision, which
// is zero if there is none. doc is nil if the revision is the known one.
func (s *Store) ReadShared(ctx context.Context, name string, known uint64) (doc []byte, revision uint64, err error) {
	reply, err := s.askShared(ctx, opReadShared, name, known, nil)
	if err != nil {
		return nil, 0, err
	}
	if revision = uint64(numberAt(reply, 0)); revision != 0 && revision != known {
		doc = []byte(reply[numberBytes:])
	}
	return doc, revision, nil
}

// SwapShared replaces the document if its revision is still the expected one.
// After an error it may have been replaced or not.
func (s *Store) SwapShared(ctx context.Context, name string, expect uint64, doc []byte) (swapped bool, err error) {
	reply, err := s.askShared(ctx, opSwapShared, name, expect, doc)
	return err == nil && numberAt(reply, 0) == 1, err
}

func (s *Store) askShared(ctx context.Context, op operation, name string, revision uint64, doc []byte) (string, error) {
	return s.ask(ctx, s.patience(), &request{
		op:         op,
		keys:       []string{s.namespace.sharedKey(name)},
		body:       append(appendNumbers(nil, int64(revision), sharedLife.Milliseconds()), doc...),
		replyBytes: numberBytes,
	})
}
