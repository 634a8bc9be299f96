package caddymodule

import (
	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyevents"

	"github.com/caddyguard/caddy-guard/engine"
)

// queuedEvents is how many events may wait for slow subscribers.
const queuedEvents = 256

// eventQueue emits Caddy events off the request path, because Emit waits for
// every subscriber.
type eventQueue struct {
	ctx     caddy.Context
	app     *caddyevents.App
	pending chan func()
}

func newEventQueue(ctx caddy.Context) (*eventQueue, error) {
	app, err := ctx.App("events")
	if err != nil {
		return nil, err
	}
	return &eventQueue{ctx, app.(*caddyevents.App), make(chan func(), queuedEvents)}, nil
}

// start emits until the config is unloaded.
func (q *eventQueue) start() {
	go func() {
		for {
			select {
			case emit := <-q.pending:
				emit()
			case <-q.ctx.Done():
				return
			}
		}
	}()
}

// emit queues an event from the module that origin provisioned. It drops the
// event when the queue is full; the log line that goes with it remains.
func (q *eventQueue) emit(origin caddy.Context, name string, data map[string]any) {
	select {
	case q.pending <- func() { q.app.Emit(origin, name, data) }:
	default:
	}
}

func (q *eventQueue) crossing(c engine.Crossing) {
	q.emit(q.ctx, "rate_limit_crossed", map[string]any{
		"policy":    c.Policy,
		"client_ip": c.Client.String(),
		"key":       c.Key,
		"reason":    c.Reason.String(),
		"result":    c.Result.String(),
		"wait":      c.Wait,
		"omitted":   c.Omitted,
	})
}
