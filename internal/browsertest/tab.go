package browsertest

import (
	"testing"

	"github.com/go-rod/rod"
	"github.com/go-rod/rod/lib/proto"
)

// A Tab is what Chromium and Firefox can both be told to do, so that one story runs in both.
type Tab interface {
	// Go starts a navigation as the address bar does.
	Go(link string) error
	// Eval returns a JavaScript expression as text. With byUser, the page takes it for a click.
	Eval(expression string, byUser bool) (string, error)
}

// OpenTab opens a tab in a new profile, which ends with the test.
type OpenTab func(t testing.TB) Tab

// ChromiumTabs opens the tabs of a browser from [Start].
func ChromiumTabs(browser *rod.Browser) OpenTab {
	return func(t testing.TB) Tab {
		t.Helper()
		profile, err := browser.Incognito()
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = profile.Close() })
		page, err := profile.Page(proto.TargetCreateTarget{})
		if err != nil {
			t.Fatal(err)
		}
		return chromiumTab{page}
	}
}

type chromiumTab struct{ page *rod.Page }

func (c chromiumTab) Go(link string) error { return c.page.Navigate(link) }

func (c chromiumTab) Eval(expression string, byUser bool) (string, error) {
	answer, err := proto.RuntimeEvaluate{Expression: asText(expression), UserGesture: byUser, AwaitPromise: true}.Call(c.page)
	if err != nil {
		return "", err
	}
	if answer.ExceptionDetails != nil {
		return "", &rod.EvalError{RuntimeExceptionDetails: answer.ExceptionDetails}
	}
	return answer.Result.Value.Str(), nil
}

func asText(expression string) string { return "Promise.resolve(" + expression + ").then(String)" }
