package browsertest

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/net/websocket"

	"github.com/caddyguard/caddy-guard/internal/testtool"
)

// firefoxSettings make every name loopback, so that Firefox reaches no other host.
const firefoxSettings = `
user_pref("network.dns.forceResolve", "127.0.0.1");
user_pref("network.trr.mode", 5);
user_pref("network.proxy.type", 0);
user_pref("network.captive-portal-service.enabled", false);
user_pref("network.connectivity-service.enabled", false);
user_pref("network.http.http3.enable", false);
user_pref("dom.security.https_first", false);
user_pref("dom.ipc.processPrelaunch.enabled", false);
`

const firefoxPatience = time.Minute

// firefox speaks the few commands of WebDriver BiDi that a [Tab] needs, one at a time.
type firefox struct {
	mu     sync.Mutex
	socket *websocket.Conn
	lastID int
}

// FirefoxTabs runs the installed Firefox. It accepts any certificate.
func FirefoxTabs(t testing.TB) OpenTab {
	t.Helper()
	const origin = "http://127.0.0.1"
	program, profile := testtool.Find(t, "firefox-esr", "firefox"), t.TempDir()
	check := func(t testing.TB, err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	check(t, os.WriteFile(filepath.Join(profile, "user.js"), []byte(firefoxSettings), 0o600))
	process := exec.Command(program, "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", "0", "--remote-allow-origins", origin)
	process.Env = append(os.Environ(), "HOME="+profile)
	log, err := process.StderrPipe()
	check(t, err)
	check(t, process.Start())
	f := new(firefox)
	t.Cleanup(func() {
		if f.socket == nil || f.call("browser.close", parameters{}, nil) != nil {
			_ = process.Process.Kill()
		}
		_ = process.Wait() // how it ended says nothing of the test
	})
	var address string
	for lines := bufio.NewScanner(log); address == "" && lines.Scan(); {
		_, address, _ = strings.Cut(lines.Text(), "WebDriver BiDi listening on ")
	}
	go func() { _, _ = io.Copy(io.Discard, log) }()
	f.socket, err = websocket.Dial(address+"/session", "", origin)
	check(t, err)
	check(t, f.call("session.new", parameters{"capabilities": parameters{"alwaysMatch": parameters{"acceptInsecureCerts": true}}}, nil))

	return func(t testing.TB) Tab {
		t.Helper()
		var made firefoxResult
		check(t, f.call("browser.createUserContext", parameters{}, &made))
		profile := parameters{"userContext": made.UserContext}
		t.Cleanup(func() { _ = f.call("browser.removeUserContext", profile, nil) })
		check(t, f.call("browsingContext.create", parameters{"type": "tab", "userContext": made.UserContext}, &made))
		return firefoxTab{f, made.Context}
	}
}

// parameters are those of a command, as JSON.
type parameters map[string]any

// firefoxResult has the fields of all the results that are read.
type firefoxResult struct {
	UserContext, Context string
	Result               struct{ Value string }
	ExceptionDetails     *struct{ Text string }
}

func (f *firefox) call(method string, with parameters, result *firefoxResult) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.lastID++
	_ = f.socket.SetDeadline(time.Now().Add(firefoxPatience)) // a closed socket fails below
	err := websocket.JSON.Send(f.socket, parameters{"id": f.lastID, "method": method, "params": with})
	answer := struct {
		ID             int
		Error, Message string
		Result         *firefoxResult
	}{Result: result}
	for err == nil && answer.ID != f.lastID {
		err = websocket.JSON.Receive(f.socket, &answer)
	}
	if err == nil && answer.Error != "" {
		return fmt.Errorf("%s: %s: %s", method, answer.Error, answer.Message)
	}
	return err
}

type firefoxTab struct {
	*firefox
	context string
}

func (f firefoxTab) Go(link string) error {
	return f.call("browsingContext.navigate", parameters{"context": f.context, "url": link, "wait": "none"}, nil)
}

func (f firefoxTab) Eval(expression string, byUser bool) (string, error) {
	var answer firefoxResult
	err := f.call("script.evaluate", parameters{
		"expression": asText(expression), "target": parameters{"context": f.context}, "awaitPromise": true, "userActivation": byUser,
	}, &answer)
	if err == nil && answer.ExceptionDetails != nil {
		err = errors.New(answer.ExceptionDetails.Text)
	}
	return answer.Result.Value, err
}
