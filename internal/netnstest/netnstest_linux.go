package netnstest

import (
	"errors"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/caddyguard/caddy-guard/internal/testtool"
)

// outside names the namespace that a test has left.
const outside = "GUARD_TEST_OUTSIDE_NETNS"

// Enter reports whether the caller is in its namespace. If not, it has run the test
// again in a new one, and the caller must return. There, the networks for
// documentation are local, so a client can be at any of their addresses.
func Enter(t testing.TB) bool {
	t.Helper()
	testtool.Find(t, "nft", "/usr/sbin/nft")
	testtool.Find(t, "ip", "/usr/sbin/ip")
	here, err := os.Readlink("/proc/self/ns/net")
	if err != nil {
		t.Skipf("this test needs network namespaces: %v", err)
	}
	if left := os.Getenv(outside); left != "" && left != here {
		for _, command := range []string{"link set lo up", "route add local 203.0.113.0/24 dev lo", "route add local 198.51.100.0/24 dev lo"} {
			Run(t, "ip", strings.Fields(command)...)
		}
		return true
	}
	name := "^" + regexp.QuoteMeta(t.Name()) + "$"
	args := []string{"-test.v", "-test.run", name}
	if _, isBenchmark := t.(*testing.B); isBenchmark {
		args = []string{"-test.v", "-test.run", "^$", "-test.bench", name, "-test.benchtime", "1x"}
	}
	child := exec.Command("/proc/self/exe", args...)
	child.Env = append(os.Environ(), outside+"="+here)
	child.SysProcAttr = &syscall.SysProcAttr{}
	if os.Geteuid() != 0 {
		child.SysProcAttr = Unprivileged()
	}
	child.SysProcAttr.Cloneflags |= syscall.CLONE_NEWNET
	output, err := child.CombinedOutput()
	switch _, failed := errors.AsType[*exec.ExitError](err); {
	case failed:
		t.Fatalf("in its namespace:\n%s", output)
	case err != nil:
		t.Skipf("no network namespace can be made here: %v", err)
	case strings.Contains(string(output), "--- SKIP"):
		t.Skipf("in its namespace:\n%s", output)
	case testing.Verbose():
		_, _ = os.Stdout.Write(output)
	}
	return false
}

// Unprivileged starts a process as the root of a user namespace, which has no
// capability in the network namespace that it was started from.
func Unprivileged() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
	}
}

// Run returns the output of `ip` or `nft`. It is only for a test that has entered.
func Run(t testing.TB, program string, args ...string) string {
	t.Helper()
	if here, _ := os.Readlink("/proc/self/ns/net"); os.Getenv(outside) == "" || os.Getenv(outside) == here {
		t.Fatal("this would change the machine's own network")
	}
	output, err := exec.Command(testtool.Find(t, program, "/usr/sbin/"+program), args...).CombinedOutput()
	if strings.Contains(string(output), "Operation not permitted") || strings.Contains(string(output), "not supported") {
		t.Skipf("this kernel does not let a namespace have a firewall: %s", output)
	} else if err != nil {
		t.Fatalf("%s %s: %v\n%s", program, args, err, output)
	}
	return string(output)
}
