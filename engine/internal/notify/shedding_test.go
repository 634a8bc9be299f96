package notify

import (
	"encoding/json"
	"log/slog"
	"math"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

func TestManyChangesAreOneMessageThatOutlastsAnOutage(t *testing.T) {
	var attempts atomic.Int32
	told, arrived := make(chan struct{}), make(chan message, 10)
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if attempts.Add(1) <= 2 {
			<-told
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		var m message
		if err := json.NewDecoder(r.Body).Decode(&m); err != nil {
			t.Error(err)
		}
		arrived <- m
	}))
	defer receiver.Close()
	w, err := New(receiver.URL, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	w.pace = pace{first: time.Millisecond, shortest: 5 * time.Millisecond}
	for n := range 500 {
		w.TellShedding(Shedding{Policy: strings.Repeat("a.", 200), Capacity: n, Seconds: 1e6, Refused: math.MaxUint64})
	}
	close(told)
	m := <-arrived
	if m.Count != 500 || len(m.Shedding) != mostChanges || m.Shedding[mostChanges-1].Capacity != 499 || !strings.Contains(m.Text, "and 496 more") || len(m.Text) > maxText {
		t.Errorf("the message is %+v", m)
	}
}
