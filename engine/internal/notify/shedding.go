package notify

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
	"github.com/caddyguard/caddy-guard/engine/internal/setting"
)

// mostChanges is how many changes wait to be told. A message with that many fits maxText.
const mostChanges = 4

// Shedding is the beginning or the end of a load_shed's shedding.
type Shedding struct {
	Policy   string   `json:"policy"`
	Mode     api.Mode `json:"mode"`
	Began    bool     `json:"began"`
	Capacity int      `json:"capacity"`
	// Seconds and Refused are those of the shedding that has ended.
	Seconds int64  `json:"seconds,omitempty"`
	Refused uint64 `json:"refused,omitempty"`
}

// changes are those that have yet to be told: how many, and the latest of them.
type changes struct {
	count   int
	latest  []Shedding
	sending bool
}

func (c *changes) put(count int, latest []Shedding) {
	c.count, c.latest = count, latest[max(len(latest)-mostChanges, 0):]
}

// TellShedding sends a change at once, unless a message has just gone. It never waits for the receiver.
func (w *Webhook) TellShedding(change Shedding) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.changes.put(w.changes.count+1, append(w.changes.latest, change))
	if !w.changes.sending {
		w.changes.sending = true
		go w.sendChanges()
	}
}

func (w *Webhook) sendChanges() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.changes.count > 0 {
		taken := w.changes
		w.changes.put(0, nil)
		w.mu.Unlock()
		err := w.post(taken.message())
		time.Sleep(w.pace.first)
		w.mu.Lock()
		w.note(err)
		if err != nil && !w.closed {
			w.changes.put(taken.count+w.changes.count, slices.Concat(taken.latest, w.changes.latest))
			w.mu.Unlock()
			time.Sleep(w.pace.shortest)
			w.mu.Lock()
		}
	}
	w.changes.sending = false
}

func (c changes) message() message {
	node, _ := os.Hostname() // the name is only a courtesy
	var lines []string
	for _, change := range c.latest {
		lines = append(lines, change.String())
	}
	if earlier := c.count - len(c.latest); earlier > 0 {
		lines = append(lines, fmt.Sprintf("and %d more: `caddy guard status` shows which policies are shedding", earlier))
	}
	text := fmt.Sprintf("caddy-guard on %s: %s", inert(node), strings.Join(lines, "\n"))
	return message{Text: text, Content: text, Event: "guard_shedding", Node: node, Count: c.count, Shedding: c.latest}
}

func (s Shedding) String() string {
	policy, lasted := inertName(s.Policy), setting.Duration(time.Duration(s.Seconds)*time.Second)
	switch trial := s.Mode == api.ModeLogOnly; {
	case s.Began && trial:
		return fmt.Sprintf("the upstream of %s is overloaded. In log_only nothing is shed.", policy)
	case s.Began:
		return fmt.Sprintf("the upstream of %s is overloaded, and load shedding has begun.", policy)
	case trial:
		return fmt.Sprintf("the upstream of %s keeps up again after %s. Requests that would have been refused: %d.", policy, lasted, s.Refused)
	}
	return fmt.Sprintf("the upstream of %s keeps up again after %s. It bore %d at once. Requests refused: %d.", policy, lasted, s.Capacity, s.Refused)
}
