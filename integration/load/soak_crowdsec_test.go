package load

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
)

const (
	decisionsPerWave = 1000
	alwaysDecided    = "203.0.113.3"
)

// localAPI stands in for CrowdSec. It has one decision for good, and a wave of others that the next wave replaces.
type localAPI struct {
	// streamed is the last wave that the stream has given.
	wave, streamed atomic.Int64
	broken         atomic.Bool
}

// decidedIn is the nth network of a wave.
func decidedIn(wave int64, n int) string { return fmt.Sprintf("2a02:%x:%x::", wave, n) }

func decisionsOf(wave int64) string {
	var list []string
	for n := range decisionsPerWave {
		list = append(list, fmt.Sprintf(`{"id": %d, "scope": "Range", "type": "ban", "value": "%s/64", "duration": "4h", "scenario": "wave %d"}`,
			wave*decisionsPerWave+int64(n)+2, decidedIn(wave, n), wave))
	}
	return strings.Join(list, ",")
}

func (a *localAPI) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if a.broken.Load() {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	wave := a.wave.Load()
	switch streamed := a.streamed.Swap(wave); {
	case r.URL.Query().Has("startup"):
		fmt.Fprintf(w, `{"new": [{"id": 1, "scope": "Ip", "type": "ban", "value": %q, "duration": "4h"}, %s]}`, alwaysDecided, decisionsOf(wave))
	case streamed != wave:
		fmt.Fprintf(w, `{"new": [%s], "deleted": [%s]}`, decisionsOf(wave), decisionsOf(streamed))
	default:
		fmt.Fprint(w, `{"new": null, "deleted": null}`)
	}
}
