package control

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/caddyguard/caddy-guard/engine/api"
)

func TestAnOperatorAlwaysHasRoom(t *testing.T) {
	kinds := []struct {
		override api.Override
		always   bool
	}{
		{api.Override{Verb: api.VerbBan, Target: "203.0.113.7"}, false},
		{api.Override{Verb: api.VerbBan, Target: "203.0.113.0/24"}, true},
		{api.Override{Verb: api.VerbExempt, Target: "203.0.113.7"}, true},
		{api.Override{Verb: api.VerbMode, Policy: "api"}, true},
		{api.Override{Verb: api.VerbSet, Policy: "api"}, false},
	}
	var current []api.OverrideStatus
	for i, kind := range kinds {
		if displaced, err := makeRoom(current, nil, kind.override); err != nil || displaced != nil {
			t.Errorf("%+v, with the kinds before it full: %v, %v", kind.override, displaced, err)
		}
		for n := range overridesPerKind {
			o := kind.override
			o.ID, o.Expires = fmt.Sprint(i, "-", n), time.Unix(int64(2e9-n), 0)
			current = append(current, api.OverrideStatus{Override: o})
		}
		displaced, err := makeRoom(current, nil, kind.override)
		if endsFirst := current[len(current)-1].ID; kind.always && !slices.Equal(displaced, []string{endsFirst}) || errors.Is(err, api.ErrTooManyOverrides) == kind.always {
			t.Errorf("%+v, with its own kind full: %v, %v", kind.override, displaced, err)
		}
		if displaced, err := makeRoom(current, []string{fmt.Sprint(i, "-0")}, kind.override); err != nil || displaced != nil {
			t.Errorf("%+v, in place of another: %v, %v", kind.override, displaced, err)
		}
	}
	long := api.Override{Verb: api.VerbSet, Policy: "api", Settings: api.Settings{Rate: strings.Repeat("9", bytesPerKind)}}
	if _, err := makeRoom(nil, nil, long); !errors.Is(err, api.ErrTooManyOverrides) {
		t.Errorf("past the limit in bytes: %v", err)
	}
}
