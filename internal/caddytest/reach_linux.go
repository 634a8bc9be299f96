package caddytest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"testing"
	"time"
)

// Reaches reports whether the kernel lets a peer connect. On loopback it answers
// within the call, so a short wait is no guess.
func Reaches(t *testing.T, peer, address string) bool {
	t.Helper()
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(peer)}}
	for _, wait := range []time.Duration{20 * time.Millisecond, 200 * time.Millisecond} {
		ctx, cancel := context.WithTimeout(t.Context(), wait)
		conn, err := dialer.DialContext(ctx, "tcp", address)
		if cancel(); err == nil {
			return conn.Close() == nil
		} else if !errors.Is(err, context.DeadlineExceeded) && !os.IsTimeout(err) {
			t.Fatal(err)
		}
	}
	return false
}

// AwaitReach waits until [Reaches] gives an answer.
func AwaitReach(t *testing.T, want bool, peer, address string) {
	t.Helper()
	Eventually(t, fmt.Sprintf("%s to reach %s: %v", peer, address, want), func() bool { return Reaches(t, peer, address) == want })
}
