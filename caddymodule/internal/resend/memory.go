package resend

import (
	"io"
	"net/netip"
	"sync/atomic"

	"github.com/caddyguard/caddy-guard/caddymodule/internal/budget"
)

const (
	// Each request may keep ownBytes. Beyond that it borrows from sharedBytes.
	ownBytes, sharedBytes = 32 << 10, 128 << 20
	// partBytes is how much is read or written at once. Base64 needs a multiple of three.
	partBytes = 12 << 10
)

var shared = budget.Budget{Size: sharedBytes}

// Memory is where one request keeps a form. Nothing else refers to the form while the
// request waits for its client, so the budget can take the memory away from a client that
// stalls. A deadline would also cut off slow visitors while there is room for all.
type Memory struct {
	loan budget.Loan
	// form is nil once the loan has been recalled. Only the request touches what it points to.
	form atomic.Pointer[[]byte]
}

// MemoryFor must be followed by [Memory.Release].
func MemoryFor(client netip.Addr) *Memory {
	m := &Memory{loan: budget.LoanFor(client)}
	m.loan.Recall = func() { m.form.Store(nil) }
	m.form.Store(new([]byte))
	return m
}

// Release ends the loan. A restored body stays readable, since error routes run later.
func (m *Memory) Release() { shared.TakeBack(&m.loan) }

// Answered makes what is left of a restored form recallable again, since its client may stall the answer.
func (m *Memory) Answered() { shared.SetRecallable(&m.loan, true) }

// edit replaces the form, unless it has been recalled.
func (m *Memory) edit(change func(form []byte) ([]byte, error)) (err error) {
	form := m.form.Load()
	if form == nil {
		return ErrNoRoom
	}
	if *form, err = change(*form); err != nil || len(*form) == 0 {
		*form = nil
		m.Release()
	}
	return err
}

// add leaves room for sealing in place.
func (m *Memory) add(part []byte, most int) error {
	return m.edit(func(form []byte) ([]byte, error) {
		length := len(form) + len(part)
		if length > most {
			return nil, ErrUnreadable
		}
		if length+sealRoom > cap(form) {
			size := min(max(2*cap(form), length+sealRoom), most+sealRoom)
			if size > ownBytes && !shared.Lend(&m.loan, int64(size-cap(form))) {
				return nil, ErrNoRoom
			}
			form = append(make([]byte, 0, size), form...)
		}
		return append(form, part...), nil
	})
}

// fill reads a body of up to most bytes, after head. It takes memory only as bytes
// arrive, so that announcing a body costs nothing.
func (m *Memory) fill(head []byte, from io.Reader, most int) error {
	most += len(head)
	err := m.add(head, most)
	for part := make([]byte, partBytes); err == nil; {
		n, failure := from.Read(part)
		err = m.add(part[:n], most)
		if failure == io.EOF { // a wrapped EOF is a truncated body
			break
		}
		if failure != nil {
			return m.edit(func([]byte) ([]byte, error) { return nil, ErrUnreadable })
		}
	}
	return err
}

// Read uses the form up, and ends the loan with its last byte: the answer may stream for minutes.
func (m *Memory) Read(into []byte) (n int, err error) {
	err = m.edit(func(form []byte) ([]byte, error) {
		if len(form) == 0 {
			return nil, io.EOF
		}
		n = copy(into, form)
		return form[n:], nil
	})
	return n, err
}

// Sealed is a held form, as the value of the page's field.
type Sealed struct {
	// Length is that of the value.
	Length int
	// Ticket is a cookie, as name=value, for the page's script to set.
	Ticket []byte

	memory *Memory
}

// Send writes the value, once. After an error, the rest of the page must not follow.
func (s *Sealed) Send(w io.Writer) error {
	part := make([]byte, min(partBytes, s.Length))
	var text []byte
	for left := s.Length; left > 0; left -= len(text) {
		n, err := s.memory.Read(part)
		if err != nil {
			return err
		}
		text = encoding.AppendEncode(text[:0], part[:n])
		if _, err := w.Write(text); err != nil {
			return err
		}
	}
	return nil
}
