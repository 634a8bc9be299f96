package redistest

import (
	"os"
	"os/exec"
	"syscall"
)

// dieWithParent covers a test binary that ends without running its cleanups.
func dieWithParent(command *exec.Cmd) {
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}

// freeze returns once the process has stopped; the signal alone only asks.
func freeze(process *os.Process) error {
	if err := process.Signal(syscall.SIGSTOP); err != nil {
		return err
	}
	_, err := syscall.Wait4(process.Pid, nil, syscall.WUNTRACED, nil)
	return err
}

func thaw(process *os.Process) error { return process.Signal(syscall.SIGCONT) }

// reservation keeps a port from other tests, also while its server is dead.
// It is a socket that is bound but never listens: Linux gives its port to no
// one who asks for a free one, yet lets redis-server bind it by number.
type reservation struct{ number, socket int }

func reserve() (*reservation, error) {
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	port := &reservation{socket: socket}
	var bound syscall.Sockaddr
	if err = syscall.Bind(socket, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}); err == nil {
		err = syscall.SetsockoptInt(socket, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1)
	}
	if err == nil {
		bound, err = syscall.Getsockname(socket)
	}
	if err != nil {
		port.release()
		return nil, err
	}
	port.number = bound.(*syscall.SockaddrInet4).Port
	return port, nil
}

func (r *reservation) release() { _ = syscall.Close(r.socket) }
