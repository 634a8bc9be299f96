package control

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/caddyguard/caddy-guard/engine/api"
)

// The results of an [Explanation], beside [VerdictUnknown].
const (
	explainedRefused = "refused"
	explainedPasses  = "passes"
	// explainedChallenged is also the result of each [Verdict] that a pass would lift.
	explainedChallenged = "challenged"
)

// VerdictWouldBlock is the result of a [Verdict] that refuses nobody only for its mode.
const VerdictWouldBlock = "would_block"

// summarize leads with the verdict. The command line and the dashboard show the same words.
func summarize(e *api.Explanation) {
	var refusing, challenging, mayRefuse, wouldRefuse []string
	var merelyWould int
	unknown := map[string][]string{}
	for _, v := range e.Policies {
		switch {
		case !v.Attached:
		case v.MerelyWould:
			merelyWould++
		case v.Refused && v.Unsure == "" && v.Result == explainedChallenged:
			challenging = append(challenging, v.Policy)
		case v.Reason == ReasonBannedEverywhere:
			e.Result, e.Summary = explainedRefused, v.Rule+"."
			return
		case v.Refused && v.Unsure == "":
			refusing = append(refusing, v.Policy)
		case v.Refused:
			mayRefuse = append(mayRefuse, v.Policy)
		case v.Result == VerdictWouldBlock:
			wouldRefuse = append(wouldRefuse, v.Policy)
		case v.Result == api.VerdictUnknown && (v.Mode == api.ModeEnforce || v.AsMatcher):
			unknown[v.Needs] = append(unknown[v.Needs], v.Policy)
		}
	}
	switch {
	case len(refusing) > 0:
		e.Result, e.Summary = explainedRefused, fmt.Sprintf("%s is refused by %s.", e.Address, some(refusing))
	case len(challenging) > 0:
		e.Result, e.Summary = explainedChallenged, fmt.Sprintf("%s is challenged by %s.", e.Address, some(challenging))
	case merelyWould > 0:
		e.Result, e.Summary = api.VerdictUnknown, fmt.Sprintf("%s is refused by no policy that it is known to have met.", e.Address)
	case len(mayRefuse) > 0:
		e.Result, e.Summary = api.VerdictUnknown, fmt.Sprintf("%s is refused by %s, if the request gets there.", e.Address, some(mayRefuse))
	case len(unknown) > 0:
		e.Result, e.Summary = api.VerdictUnknown, fmt.Sprintf("It is unknown whether %s passes.", e.Address)
	case e.AnsweredBy != "":
		e.Result, e.Summary = explainedPasses, fmt.Sprintf("%s passes, and is answered by %s.", e.Address, e.AnsweredBy)
	default:
		e.Result, e.Summary = explainedPasses, e.Address+" passes."
	}
	if merelyWould > 0 {
		e.Summary += fmt.Sprintf(" %d more would refuse it, on routes where it has not been refused lately.", merelyWould)
	}
	if len(wouldRefuse) > 0 {
		e.Summary += " In log_only: " + some(wouldRefuse) + " would refuse it."
	}
	for i, needs := range slices.Sorted(maps.Keys(unknown)) {
		if i == shown {
			break
		}
		e.Summary += " Not judged without " + needs + ": " + some(unknown[needs]) + "."
	}
	if e.URL == "" && (e.Result == explainedRefused || e.Result == explainedChallenged || merelyWould > 0) && len(e.Policies) > 1 {
		e.Notes = append(e.Notes, "Every policy was asked, whichever site or path it guards. Give a URL to ask only those on a request's way.")
	}
}

// shown keeps a summary short on a server with hundreds of sites.
const shown = 5

func some(names []string) string {
	if len(names) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return strings.Join(names, ", ")
}
