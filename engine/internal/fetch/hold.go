package fetch

import (
	"errors"
	"fmt"
	"time"
)

const (
	// holdTime is how long a publisher must stand by a list that has shrunk.
	holdTime = 24 * time.Hour
	// shortestGap keeps the fetch that ends a hold within what publishers allow.
	shortestGap = time.Hour
)

// ErrHarmful is in an error of [Job.Accept] for an answer that no options could make
// usable. A stored copy of that kind counts as absent.
var ErrHarmful = errors.New("no download may do that")

// Doubt is the error of [Job.Accept] for an answer that can be used, but is more
// likely a fault of the publisher than a change of its list.
type Doubt struct {
	// Reason continues "because". It is the same for answers that are doubtful in the same way.
	Reason string `json:"reason"`
	// Passes means that the answer is right if the publisher stands by it for a day.
	Passes bool `json:"passes,omitempty"`
}

func (d Doubt) Error() string { return "the answer looks wrong, because " + d.Reason }

// Hold says since when the answers have raised one doubt. The zero value holds nothing.
type Hold struct {
	Doubt Doubt     `json:"doubt"`
	Since time.Time `json:"since"`
}

// Active reports whether an answer is being held.
func (h Hold) Active() bool { return h.Doubt != Doubt{} }

func (h Hold) ends() time.Time {
	if h.Doubt.Passes {
		return h.Since.Add(holdTime)
	}
	return h.Since.Add(never)
}

// Explain gives the cause and the fix, or "" if nothing is held.
func (h Hold) Explain() string {
	if !h.Active() {
		return ""
	}
	text := fmt.Sprintf("the new answer is held, because %s; if it is right, run `caddy guard refresh --accept`", h.Doubt.Reason)
	if h.Doubt.Passes {
		text += ", or wait until " + clockTime(h.ends())
	}
	return text
}

// offer puts a new answer to use, or else returns the hold that keeps it back or an error.
func (j *Job) offer(body []byte, state State, now time.Time) (Hold, error) {
	err := j.Accept(body, false)
	doubt, doubted := errors.AsType[Doubt](err)
	if !doubted || state.Sum == "" {
		return Hold{}, err
	}
	hold := state.Held
	// An operator accepts what was shown, and not something else that came since.
	overruled := j.Overrule && (!hold.Active() || hold.Doubt == doubt)
	if hold.Doubt != doubt {
		hold = Hold{doubt, now}
	}
	if overruled || !now.Before(hold.ends()) {
		return Hold{}, j.Accept(body, true)
	}
	return hold, nil
}
