package verdict

import (
	"cmp"
	"net/http"
)

// Refusal is what a transport tells a client that it turns away.
type Refusal struct {
	Status int
	// Body is the HTTP body. With Configured it is the policy's `body`, and
	// may hold placeholders.
	Body       string
	Configured bool
	// Message is never empty, for protocols that need a text.
	Message string
	// Notice is a sentence of the operator's, which a visitor's page shows too.
	Notice string
	// Header holds the policy's `header` fields. It is shared: do not change it.
	Header http.Header
	Action Action
}

var (
	forbidden = Refusal{Status: http.StatusForbidden, Message: "Access denied", Action: ActionReject}
	honeypot  = Refusal{Status: http.StatusOK, Body: `{"ok":true}`, Configured: true, Message: forbidden.Message, Action: ActionReject}
	disallow  = Refusal{Status: http.StatusOK, Body: "User-agent: *\nDisallow: /\n", Configured: true, Message: forbidden.Message, Action: ActionReject}
	doubtful  = ChallengeRefusal("")
)

// PlainRefusal has the status's own text as its body.
func PlainRefusal(status int, action Action) Refusal {
	text := http.StatusText(status)
	return Refusal{Status: status, Body: text + "\n", Message: text, Action: action}
}

// ChallengeRefusal answers whatever cannot show the page, with a message or the usual
// one. It counts as configured, since an error page would hide what to do.
func ChallengeRefusal(message string) Refusal {
	message = cmp.Or(message, "This site is asking visitors to pass a browser check. Open one of its pages in a browser with JavaScript and cookies, "+
		"then try again from there. For a program, try later, or ask the site's owner to exempt it.")
	return Refusal{Status: http.StatusForbidden, Body: message + "\n", Configured: true, Message: message, Action: ActionChallenge}
}

// Refusal describes the answer to a refused event.
func (d *Decision) Refusal() Refusal {
	// These are not the policy's own verdict, so its options do not shape them.
	switch d.Reason {
	case ReasonDoubtfulBan:
		return doubtful
	case ReasonBannedEverywhere, ReasonOperatorBan:
		return forbidden
	case ReasonHoneypot:
		return honeypot
	case ReasonRobotsTxt:
		return disallow
	case ReasonPassRate:
		return PlainRefusal(http.StatusTooManyRequests, ActionReject)
	case ReasonStoreDown:
		return PlainRefusal(http.StatusServiceUnavailable, d.Policy.OverLimit.Action)
	case ReasonNoClientHello:
		return PlainRefusal(http.StatusRequestTimeout, d.Policy.Action)
	case ReasonBodyTooLarge:
		return PlainRefusal(http.StatusRequestEntityTooLarge, ActionReject)
	case ReasonRepeatedField, ReasonUnreadableBody:
		return PlainRefusal(http.StatusBadRequest, ActionReject)
	}
	switch {
	case d.Challengeable():
		return d.Policy.Challenged
	case d.Reason.IsLimit():
		return d.Policy.OverLimit
	}
	return d.Policy.Denied
}
