package integration

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/certmagic"

	"github.com/caddyguard/caddy-guard/internal/storagetest"
)

func init() { caddy.RegisterModule(standInStorage{}) }

// standInStorage is `storage stand_in <module> <folder>`. It behaves as that remote module
// does, and keeps each key in a file of the folder. While <folder>.frozen exists, it hangs.
type standInStorage struct {
	Like   storagetest.Module `json:"like"`
	Folder string             `json:"folder"`
}

func (standInStorage) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "caddy.storage.stand_in", New: func() caddy.Module { return new(standInStorage) }}
}

func (s *standInStorage) UnmarshalCaddyfile(d *caddyfile.Dispenser) error {
	if d.Next(); !d.Args((*string)(&s.Like), &s.Folder) {
		return d.ArgErr()
	}
	return nil
}

func (s *standInStorage) CertMagicStorage() (certmagic.Storage, error) {
	storage := storagetest.Over(s.Like, s)
	storage.SetFault(func(_, key string) error {
		for strings.HasPrefix(key, "guard") {
			if _, err := os.Stat(s.Folder + ".frozen"); err != nil {
				break
			}
			time.Sleep(50 * time.Millisecond)
		}
		return nil
	})
	return withStat{storage}, os.MkdirAll(s.Folder, 0o700)
}

type withStat struct{ *storagetest.Storage }

func (withStat) Stat(context.Context, string) (certmagic.KeyInfo, error) {
	return certmagic.KeyInfo{}, fs.ErrNotExist
}

func (s *standInStorage) file(key string) string { return filepath.Join(s.Folder, url.PathEscape(key)) }

func (s *standInStorage) Keys() (keys []string) {
	entries, _ := os.ReadDir(s.Folder)
	for _, entry := range entries {
		key, _ := url.PathUnescape(entry.Name())
		keys = append(keys, key)
	}
	return keys
}

func (s *standInStorage) Get(key string) ([]byte, bool) {
	value, err := os.ReadFile(s.file(key))
	return value, err == nil
}

// Put panics where a file cannot be written, which ends the process and so fails its test.
func (s *standInStorage) Put(key string, value []byte) {
	draft := fmt.Sprint(s.Folder, os.Getpid())
	if err := errors.Join(os.WriteFile(draft, value, 0o600), os.Rename(draft, s.file(key))); err != nil {
		panic(err)
	}
}

func (s *standInStorage) Remove(key string) { _ = os.Remove(s.file(key)) }
