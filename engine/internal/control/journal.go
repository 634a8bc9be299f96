package control

import (
	"log/slog"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
)

// journal logs each change to the overrides once in a process, whichever
// config sees it first and whichever node made it.
type journal struct {
	mu         sync.Mutex
	generation uint64
	known      map[string]api.OverrideStatus
	// removalReasons wait for their removals to be noted.
	removalReasons map[string]string
	problems       []string
}

func (j *journal) note(log *slog.Logger, current applied, now time.Time) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if current.generation < j.generation {
		return
	}
	known := make(map[string]api.OverrideStatus, len(current.overrides))
	for _, o := range current.overrides {
		known[o.ID] = o
		switch {
		case j.known[o.ID].State == o.State:
		case o.State == api.StateInvalid:
			log.Error("stored override is invalid: remove it with `caddy guard overrides remove <id>`", attributes(o.Override), "error", o.Message)
		case o.State == api.StateUnused:
			log.Warn("override names a policy that this node does not have", attributes(o.Override))
		default:
			log.Warn("override is in force", attributes(o.Override))
		}
	}
	for id, o := range j.known {
		switch {
		case known[id].ID != "":
		case !o.Expires.IsZero() && !now.Before(o.Expires):
			log.Info("override expired", attributes(o.Override))
		default:
			log.Warn("override removed", attributes(o.Override), "removal_reason", j.removalReasons[id])
		}
		if known[id].ID == "" {
			delete(j.removalReasons, id)
		}
	}
	j.generation, j.known = current.generation, known
}

// expectRemoval gives the reason that the log line of a removal will carry.
func (j *journal) expectRemoval(id, reason string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if _, known := j.known[id]; known {
		j.removalReasons[id] = reason
	}
}

// noteProblems logs when saving or sharing starts to fail, and when it works
// again. Causes in setting.Between are not news: they vary while a server is down.
func (j *journal) noteProblems(log *slog.Logger, problems []string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if len(problems) > len(j.problems) {
		log.Warn("overrides are not being saved or shared", "problems", strings.Join(problems, "; "))
	} else if len(problems) == 0 && len(j.problems) > 0 {
		log.Info("overrides are saved and shared again")
	}
	j.problems = problems
}

// attributes describes an override in a log line.
func attributes(o api.Override) slog.Attr {
	attributes := []slog.Attr{
		slog.String("id", o.ID), slog.String("verb", string(o.Verb)), slog.String("target", o.Target), slog.String("policy", o.Policy),
		slog.String("tier", o.Tier), slog.String("key", o.Key),
		slog.String("settings", o.Summary()), slog.String("reason", o.Reason), slog.String("node", o.Node),
	}
	if o.Verb == api.VerbGrant {
		attributes = append(attributes, slog.String("grant", o.Grant.String()))
	}
	if !o.Expires.IsZero() {
		attributes = append(attributes, slog.String("expires", o.Expires.Format(time.RFC3339)))
	}
	return slog.GroupAttrs("", slices.DeleteFunc(attributes, func(a slog.Attr) bool { return a.Value.String() == "" })...)
}
