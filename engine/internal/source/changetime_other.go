//go:build !linux && !darwin && !freebsd && !netbsd

package source

import (
	"io/fs"
	"time"
)

func changeTime(info fs.FileInfo) time.Time { return info.ModTime() }
