// Package garbage keeps a long job, such as restoring a million keys, from doubling the
// memory of the process. Go lets garbage grow as large as the live heap before it collects,
// and these jobs make it within seconds. The price is a few more collections while one runs.
package garbage

import (
	"runtime"
	"runtime/metrics"
	"sync"
	"sync/atomic"
)

const (
	// allowance is the garbage that a job may leave. A heap of over four times
	// that may have a quarter of its size, since each collection goes through all of it.
	allowance = 48 << 20
	// freeSteps spares the small jobs of a running server, whose garbage is mostly that of requests.
	freeSteps = 8
)

// collecting makes jobs that run side by side share one collection.
var collecting sync.Mutex

// Job is safe for concurrent use, and its zero value is ready.
type Job struct{ steps atomic.Int64 }

// Step follows a part of the job, of a few megabytes at most. It waits for a collection
// if there is too much garbage, so the caller must hold no lock that a request needs.
func (j *Job) Step() {
	if j.steps.Add(1) <= freeSteps {
		return
	}
	collecting.Lock()
	defer collecting.Unlock()
	heap := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/objects:bytes"}}
	metrics.Read(heap)
	if live := heap[0].Value.Uint64(); heap[1].Value.Uint64() > live+max(allowance, live/4) {
		runtime.GC()
	}
}
