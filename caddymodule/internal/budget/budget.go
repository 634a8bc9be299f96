// Package budget shares a fixed amount of memory among the clients whose bodies are read into it.
package budget

import (
	"net/netip"
	"sync"
)

// Budget is safe for concurrent use.
type Budget struct {
	Size int64

	mu       sync.Mutex
	lent     int64
	byClient map[netip.Prefix]int64
}

// Loan is what one body has of the memory. The budget's mutex guards it.
type Loan struct {
	client netip.Prefix
	bytes  int64
}

// LoanFor is empty until [Budget.Lend] adds to it.
func LoanFor(client netip.Addr) Loan {
	network, _ := client.Prefix(min(client.BitLen(), 64)) // the length is always in range
	return Loan{client: network}
}

// Lend lets a client take more only while it has less than is free. So none gets
// more than half, however many requests it sends, and there is room for the next.
func (b *Budget) Lend(l *Loan, bytes int64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.byClient[l.client] >= b.Size-b.lent-bytes {
		return false
	}
	if b.byClient == nil {
		b.byClient = map[netip.Prefix]int64{}
	}
	b.lent += bytes
	b.byClient[l.client] += bytes
	l.bytes += bytes
	return true
}

// TakeBack ends a loan. A second call has no effect.
func (b *Budget) TakeBack(l *Loan) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if l.bytes == 0 {
		return
	}
	b.lent -= l.bytes
	if b.byClient[l.client] -= l.bytes; b.byClient[l.client] == 0 {
		delete(b.byClient, l.client)
	}
	l.bytes = 0
}

// Lent is how much of the memory is in use.
func (b *Budget) Lent() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.lent
}
