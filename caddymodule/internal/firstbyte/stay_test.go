package firstbyte

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"
)

func TestWhenAStayingRequestEnds(t *testing.T) {
	const never = time.Hour
	for _, c := range []struct {
		story                           string
		leaves, answers, deadline, want time.Duration
	}{
		{"the client leaves, and the upstream answers", time.Second, 5 * time.Second, never, 5*time.Second + lastWords},
		{"the client leaves a long poll", time.Second, never, never, time.Second + longestStay},
		{"the client leaves a stream", 5 * time.Second, time.Second, never, 5 * time.Second},
		{"another handler's deadline passes", never, never, 2 * time.Second, 2 * time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			client, leave := context.WithTimeout(t.Context(), c.deadline)
			defer leave()
			r, began := httptest.NewRequestWithContext(client, http.MethodGet, "/", nil), time.Now()
			stay := BeginStay(r)
			if BeginStay(r) != nil || ClientContext(r) != client {
				t.Error("the request stays twice, or has lost its client")
			}
			time.AfterFunc(c.leaves, leave)
			time.AfterFunc(c.answers, func() { stay.FirstByte(http.StatusOK) })
			<-r.Context().Done()
			if got := time.Since(began); got != c.want {
				t.Errorf("%s: it ended after %v, want %v", c.story, got, c.want)
			}
			if stay.End(); r.Context() != client {
				t.Error("the request has not got its context back")
			}
		})
	}
}

func TestHowLongABrokenBodyIsKeptBack(t *testing.T) {
	for _, c := range []struct {
		method  string
		failure error
		want    time.Duration
	}{
		{http.MethodPost, io.ErrUnexpectedEOF, brokenUploadStay},
		{http.MethodGet, io.ErrUnexpectedEOF, longestStay},
		{http.MethodPost, &http.MaxBytesError{}, 0},
		{http.MethodPost, io.EOF, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			r, began := httptest.NewRequest(c.method, "/", iotest.ErrReader(c.failure)), time.Now()
			defer BeginStay(r).End()
			_, _ = io.ReadAll(r.Body)
			_, _ = io.ReadAll(r.Body)
			if got := time.Since(began); got != c.want {
				t.Errorf("%s with %v: after %v, want %v", c.method, c.failure, got, c.want)
			}
		})
	}
}
