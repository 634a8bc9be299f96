// Package budget shares a fixed amount of memory among the clients whose bodies are read into it.
package budget

import (
	"net/netip"
	"sync"
	"time"
)

// patience is the age at which a loan weighs twice as much as a new one.
const patience = 10 * time.Second

// Budget is safe for concurrent use.
type Budget struct {
	Size int64

	mu       sync.Mutex
	lent     int64
	byClient map[netip.Prefix]int64
	// recallable has the time at which each loan with a Recall began.
	recallable map[*Loan]time.Time
}

// Loan is what one body has of the memory. The budget's mutex guards it.
type Loan struct {
	// Recall, if set, makes the borrower let go of the memory at once. It runs on
	// another goroutine, and must neither wait nor use the budget.
	Recall func()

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
// When room is short, loans that weigh more than this one are recalled.
func (b *Budget) Lend(l *Loan, bytes int64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.byClient[l.client] >= b.Size-b.lent-bytes {
		heavier := b.heaviestOver(l, bytes)
		if heavier == nil {
			return false
		}
		heavier.Recall()
		b.end(heavier)
	}
	if b.byClient == nil {
		b.byClient, b.recallable = map[netip.Prefix]int64{}, map[*Loan]time.Time{}
	}
	if l.Recall != nil && l.bytes == 0 {
		b.recallable[l] = time.Now()
	}
	b.lent += bytes
	b.byClient[l.client] += bytes
	l.bytes += bytes
	return true
}

// heaviestOver returns the heaviest loan of another client, if it outweighs l with more bytes.
// A loan weighs all that its client has, and more as it ages. So neither a few
// clients with many bodies, nor many clients that stall, can keep the memory.
func (b *Budget) heaviestOver(l *Loan, bytes int64) (heaviest *Loan) {
	now := time.Now()
	weigh := func(held int64, since time.Time) float64 { return float64(held) * float64(patience+now.Sub(since)) }
	most := weigh(b.byClient[l.client]+bytes, now)
	for other, since := range b.recallable {
		if weight := weigh(b.byClient[other.client], since); weight > most && other.client != l.client {
			heaviest, most = other, weight
		}
	}
	return heaviest
}

// SetRecallable spares a loan for as long as it is the server that keeps it waiting, and not its client.
// The loan must not grow meanwhile. It then ages afresh.
func (b *Budget) SetRecallable(l *Loan, recallable bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if delete(b.recallable, l); recallable && l.bytes > 0 {
		b.recallable[l] = time.Now()
	}
}

// TakeBack ends a loan. A second call has no effect.
func (b *Budget) TakeBack(l *Loan) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.end(l)
}

func (b *Budget) end(l *Loan) {
	if l.bytes == 0 {
		return
	}
	delete(b.recallable, l)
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
