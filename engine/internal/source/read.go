package source

import (
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"io/fs"
	"os"
	"syscall"
	"time"
)

var (
	hashSeed = maphash.MakeSeed()

	errChanging = errors.New("the file changed while it was being read; write to a temporary file and rename it into place")
)

// version tells one state of a file from another.
type version struct {
	stat fs.FileInfo
	hash uint64
}

type content struct {
	version
	size     int64
	modified time.Time
	data     []byte
}

func sameStat(a, b fs.FileInfo) bool {
	return a != nil && b != nil && os.SameFile(a, b) && a.Size() == b.Size() &&
		a.ModTime().Equal(b.ModTime()) && changeTime(a).Equal(changeTime(b))
}

func (v version) same(other version) bool {
	return v.hash == other.hash && sameStat(v.stat, other.stat)
}

// read returns the whole file.
func read(path string, maxBytes int64) (content, error) {
	var c content
	stat, err := withFile(path, maxBytes, func(f io.Reader, size int64) error {
		c.data = make([]byte, size)
		_, err := io.ReadFull(f, c.data)
		return err
	})
	if err != nil {
		return content{}, err
	}
	c.version = version{stat, maphash.Bytes(hashSeed, c.data)}
	c.size, c.modified = stat.Size(), stat.ModTime()
	return c, nil
}

// fingerprint is read without keeping the bytes.
func fingerprint(path string, maxBytes int64) (version, error) {
	var h maphash.Hash
	h.SetSeed(hashSeed)
	stat, err := withFile(path, maxBytes, func(f io.Reader, size int64) error {
		_, err := io.CopyN(&h, f, size)
		return err
	})
	if err != nil {
		return version{}, err
	}
	return version{stat, h.Sum64()}, nil
}

// withFile lets consume read a regular file, and fails if that changed meanwhile.
func withFile(path string, maxBytes int64, consume func(f io.Reader, size int64) error) (fs.FileInfo, error) {
	// Opening a named pipe would otherwise wait for a writer.
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, explainOpen(path, err)
	}
	defer f.Close()
	before, err := f.Stat()
	switch {
	case err != nil:
		return nil, err
	case before.IsDir():
		return nil, fmt.Errorf("%s is a directory; name a file in it", path)
	case !before.Mode().IsRegular():
		return nil, fmt.Errorf("%s is a pipe or a device; save its content to a regular file", path)
	}
	if err := checkSize(path, before.Size(), maxBytes); err != nil {
		return nil, err
	}
	readErr := consume(f, before.Size())
	after, err := f.Stat()
	if err == nil && !sameStat(before, after) {
		return nil, fmt.Errorf("%s: %w", path, errChanging)
	}
	if err = errors.Join(readErr, err); err != nil {
		return nil, fmt.Errorf("reading %s: %w", path, err)
	}
	return before, nil
}

func explainOpen(path string, err error) error {
	switch abs := identity(path); {
	case errors.Is(err, fs.ErrNotExist) && abs != path:
		return fmt.Errorf("%w (looked for %s: a relative path starts at Caddy's working directory)", err, abs)
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("%w; let the user that Caddy runs as read the file", err)
	}
	return err
}

func checkSize(path string, size, maxBytes int64) error {
	if size <= maxBytes {
		return nil
	}
	limit := fmt.Sprintf("%d bytes", maxBytes)
	switch {
	case maxBytes%(1<<30) == 0:
		limit = fmt.Sprintf("%d GiB", maxBytes>>30)
	case maxBytes%(1<<20) == 0:
		limit = fmt.Sprintf("%d MiB", maxBytes>>20)
	}
	return fmt.Errorf("%s has %d bytes, over the limit of %s for this kind of file; use a smaller one", path, size, limit)
}
