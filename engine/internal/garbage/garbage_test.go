package garbage

import (
	"runtime"
	"runtime/debug"
	"testing"
)

var dropped []byte

func TestOnlyALongJobCollectsItsGarbage(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	var job Job
	var stats runtime.MemStats
	for step := range 40 {
		dropped = make([]byte, 8<<20)
		job.Step()
		runtime.ReadMemStats(&stats)
		if step < freeSteps && stats.NumForcedGC > 0 || step >= freeSteps && stats.HeapAlloc > allowance+2*uint64(len(dropped)) {
			t.Fatalf("step %d leaves %d MiB, after %d collections", step, stats.HeapAlloc>>20, stats.NumForcedGC)
		}
	}
}
