//go:build !linux

package redistest

import (
	"net"
	"os"
	"os/exec"
	"strconv"
)

// dieWithParent needs Linux; elsewhere the test's cleanup has to do.
func dieWithParent(*exec.Cmd) {}

func freeze(process *os.Process) error { return signal(process, "-STOP") }

func thaw(process *os.Process) error { return signal(process, "-CONT") }

func signal(process *os.Process, name string) error {
	return exec.Command("kill", name, strconv.Itoa(process.Pid)).Run()
}

// reservation is a port that was free a moment ago.
type reservation struct{ number int }

func reserve() (*reservation, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	return &reservation{number: listener.Addr().(*net.TCPAddr).Port}, listener.Close()
}

func (*reservation) release() {}
