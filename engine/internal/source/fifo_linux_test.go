package source

import (
	"os"
	"syscall"
	"testing"
)

func TestNamedPipeDoesNotHangTheWatcher(t *testing.T) {
	h := watching(t)
	h.must(os.Remove(h.path))
	h.must(syscall.Mkfifo(h.path, 0o600))
	h.pass(interval)
	h.expect(state{serving: "one", failures: 1, warnings: 1})
}
