package redistest

import (
	"context"
	"strconv"
	"strings"

	"github.com/valkey-io/valkey-go"
)

// Do runs one command as the default user, on a connection of its own, and
// fails the test on an error. A nil reply is no error.
func (s *Server) Do(command ...string) *valkey.ValkeyMessage {
	s.t.Helper()
	reply, err := s.try(command...)
	if err != nil && !valkey.IsValkeyNil(err) {
		s.t.Fatalf("%s on %s: %v", strings.Join(command, " "), s.Addr, err)
	}
	return &reply
}

func (s *Server) try(command ...string) (valkey.ValkeyMessage, error) {
	client, err := valkey.NewClient(valkey.ClientOption{
		InitAddress:         []string{s.Addr},
		Password:            s.options.Password,
		TLSConfig:           s.trust,
		ForceSingleClient:   true,
		DisableCache:        true,
		DisableRetry:        true,
		ClientSetInfo:       valkey.DisableClientSetInfo,
		PipelineMultiplex:   -1,
		RingScaleEachConn:   2,
		ReadBufferEachConn:  4096,
		WriteBufferEachConn: 4096,
	})
	if client != nil {
		defer client.Close()
	}
	if err != nil {
		return valkey.ValkeyMessage{}, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	return client.Do(ctx, client.B().Arbitrary(command...).Build()).ToMessage()
}

// Text runs a command whose reply is a string.
func (s *Server) Text(command ...string) string {
	s.t.Helper()
	text, err := s.Do(command...).ToString()
	if err != nil {
		s.t.Fatalf("%s: %v", strings.Join(command, " "), err)
	}
	return text
}

// Int runs a command whose reply is a number.
func (s *Server) Int(command ...string) int64 {
	s.t.Helper()
	number, err := s.Do(command...).AsInt64()
	if err != nil {
		s.t.Fatalf("%s: %v", strings.Join(command, " "), err)
	}
	return number
}

// Keys lists the keys that match a pattern.
func (s *Server) Keys(pattern string) []string {
	s.t.Helper()
	keys, err := s.Do("KEYS", pattern).AsStrSlice()
	if err != nil {
		s.t.Fatal(err)
	}
	return keys
}

// Info returns one field of INFO, or "" if the server has none by that name.
func (s *Server) Info(field string) string {
	s.t.Helper()
	for line := range strings.Lines(s.Text("INFO", "everything")) {
		if value, found := strings.CutPrefix(line, field+":"); found {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

// Calls is how often the server has run a command, from scripts too.
func (s *Server) Calls(command string) int {
	s.t.Helper()
	first, _, _ := strings.Cut(s.Info("cmdstat_"+strings.ToLower(command)), ",")
	calls, _ := strconv.Atoi(strings.TrimPrefix(first, "calls=")) // A command never run has no line.
	return calls
}

// FillMemory makes the server refuse writes as out of memory.
func (s *Server) FillMemory() {
	s.t.Helper()
	s.Do("CONFIG", "SET", "maxmemory-policy", "noeviction", "maxmemory", "1")
}

// FreeMemory undoes FillMemory.
func (s *Server) FreeMemory() {
	s.t.Helper()
	s.Do("CONFIG", "SET", "maxmemory", "0")
}
