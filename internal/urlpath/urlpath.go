// Package urlpath says how upstreams read the path of a request.
//
// Caddy passes a path on as the client sent it, and servers disagree about what it
// names. Tomcat reads /admin;a/x as /admin/x, and so does IIS /admin\x. Express
// keeps /admin/../y under /admin, where nginx reads /y. We cannot know the upstream,
// so [Readings] gives what any of them could make of a path.
package urlpath

import (
	"encoding/hex"
	"net/url"
	"slices"
	"strings"
)

// mostExtraBytes bounds the work that one path can cause. Only a long path that
// combines many tricks has readings of that size.
const mostExtraBytes = 64 << 10

// notable marks the bytes that [IsPlain] must look at.
var notable = func() (table [256]bool) {
	for c := range table {
		table[c] = c <= ' ' || strings.ContainsRune(`/;\%`, rune(c))
	}
	return table
}()

// IsPlain reports whether u.Path is the path's only reading, as it is for nearly
// every request. It allocates nothing.
func IsPlain(u *url.URL) bool {
	path := u.Path
	if path == "" || path[0] != '/' || endsLoosely(path) {
		return false
	}
	for i := 1; i < len(path); i++ {
		switch c := path[i]; {
		case !notable[c]:
		case c != '/' && c != ' ', path[i-1] == '/', c == '/' && endsLoosely(path[:i]):
			return false
		}
	}
	return u.RawPath == "" || strings.Count(u.RawPath, "/") == strings.Count(path, "/")
}

func endsLoosely(path string) bool { return path[len(path)-1] == '.' || path[len(path)-1] == ' ' }

// An upstream takes or skips each of these steps, before and after it decodes the path.
var (
	beforeDecoding = []func(string) string{cutParameters, resolveDots}
	afterDecoding  = []func(string) string{backslashesToSlashes, cutParameters, trimSegments, mergeSlashes, resolveDots, mergeSlashes}
)

// Readings returns each decoded path that a usual upstream could take u for. It
// returns nil if u could be taken for any path.
func Readings(u *url.URL) []string {
	// Caddy sees no path in the target "x:http://host/admin", and passes on all after "x:".
	if u.Opaque != "" {
		return nil
	}
	sent := u.EscapedPath()
	if !strings.HasPrefix(sent, "/") {
		sent = "/" + sent
	}
	room := 4*len(sent) + mostExtraBytes
	var decoded []string
	for _, path := range branch([]string{sent}, beforeDecoding, room) {
		// A router splits a path before it decodes it, and a second proxy may decode it again.
		once := decode(path, false)
		decoded = append(decoded, once, decode(path, true), decode(once, false))
	}
	return branch(distinct(decoded), afterDecoding, room)
}

// branch returns the paths with every choice of the steps, or nil if they pass room bytes.
func branch(paths []string, steps []func(string) string, room int) []string {
	for _, step := range steps {
		for _, path := range paths {
			if changed := step(path); changed != path {
				paths = append(paths, changed)
			}
		}
		paths = distinct(paths)
		size := 0
		for _, path := range paths {
			size += len(path)
		}
		if size > room {
			return nil
		}
	}
	return paths
}

func distinct(paths []string) []string {
	slices.Sort(paths)
	return slices.Compact(paths)
}

// Fold gives the spellings of one decoded path the same text. It keeps a trailing slash.
func Fold(path string) string {
	path = strings.ToLower(path)
	if path == "" || IsPlain(&url.URL{Path: path}) {
		return path
	}
	path = strings.ReplaceAll(path, "%2f", "/")
	for _, step := range afterDecoding {
		path = step(path)
	}
	return path
}

// decode leaves a stray percent sign as it is.
func decode(path string, keepSlashes bool) string {
	if !strings.Contains(path, "%") {
		return path
	}
	decoded := make([]byte, 0, len(path))
	for i := 0; i < len(path); i++ {
		c := path[i]
		if c == '%' && i+2 < len(path) {
			var octet [1]byte
			if _, err := hex.Decode(octet[:], []byte(path[i+1:i+3])); err == nil && (octet[0] != '/' || !keepSlashes) {
				c, i = octet[0], i+2
			}
		}
		decoded = append(decoded, c)
	}
	return string(decoded)
}

func editSegments(path string, edit func(segment string) string) string {
	segments := strings.Split(path, "/")
	for i := range segments {
		segments[i] = edit(segments[i])
	}
	return strings.Join(segments, "/")
}

// cutParameters drops ";name=value" from each segment, as Java's servers do.
func cutParameters(path string) string {
	if !strings.Contains(path, ";") {
		return path
	}
	return editSegments(path, func(segment string) string {
		name, _, _ := strings.Cut(segment, ";")
		return name
	})
}

func backslashesToSlashes(path string) string { return strings.ReplaceAll(path, `\`, "/") }

// trimSegments ends the path at a NUL, as C does. It drops the blanks around each
// segment, as Spring did, and the dots and spaces after it, as Windows does.
func trimSegments(path string) string {
	path, _, _ = strings.Cut(path, "\x00")
	return editSegments(path, func(segment string) string {
		segment = strings.TrimFunc(segment, func(c rune) bool { return c <= ' ' })
		if segment == "." || segment == ".." {
			return segment
		}
		return strings.TrimRightFunc(segment, func(c rune) bool { return c <= ' ' || c == '.' })
	})
}

func mergeSlashes(path string) string {
	for strings.Contains(path, "//") {
		path = strings.ReplaceAll(path, "//", "/")
	}
	return path
}

// resolveDots follows RFC 3986, in which an empty segment is one like any other.
func resolveDots(path string) string {
	if !strings.Contains(path, "/.") {
		return path
	}
	segments := strings.Split(path, "/")
	last := segments[len(segments)-1]
	kept := segments[:1]
	for _, segment := range segments[1:] {
		switch segment {
		case ".":
		case "..":
			kept = kept[:max(len(kept)-1, 1)]
		default:
			kept = append(kept, segment)
		}
	}
	if last == "." || last == ".." {
		kept = append(kept, "")
	}
	return strings.Join(kept, "/")
}

// IsPlaceholder reports whether one of Caddy's placeholders has the path, or a part of it.
func IsPlaceholder(name string) bool {
	part, found := strings.CutPrefix(name, "http.request.uri")
	if !found {
		part, found = strings.CutPrefix(name, "http.request.orig_uri")
	}
	return found && (part == "" || part == "_escaped" || strings.HasPrefix(part, ".path"))
}
