package urlpath

import "strings"

// Alias is a path at which an upstream may serve what another path asks for. Unlike
// a reading, an alias leaves no doubt about where a request is: /docs/ is under
// /docs/ even if it is also served at /docs.
type Alias struct {
	Path string
	// Slashed stands for a slash after Path, which would cost an allocation to append.
	Slashed bool
}

func (a Alias) String() string {
	if a.Slashed {
		return a.Path + "/"
	}
	return a.Path
}

// MostAliases is the size of a buffer with which [AppendAliases] allocates nothing.
const MostAliases = 6

// AppendAliases appends the aliases of one reading.
func AppendAliases(aliases []Alias, path string) []Alias {
	aliases = appendTwin(aliases, path)
	// PHP runs /login.php for /login.php/x, and its frameworks route /index.php/login as /login.
	if end := scriptEnd(path); end > 0 {
		aliases = append(aliases, Alias{Path: path[:end]})
		if strings.EqualFold(path[:end], "/index.php") {
			aliases = appendTwin(append(aliases, Alias{Path: path[end:]}), path[end:])
		}
	}
	// A server that resolves the path against a base URL takes the x of //x/admin for a host.
	if strings.HasPrefix(path, "//") {
		hosted := strings.TrimLeft(path, "/")
		if start := strings.IndexByte(hosted, '/'); start > 0 {
			aliases = appendTwin(append(aliases, Alias{Path: hosted[start:]}), hosted[start:])
		}
	}
	return aliases
}

// appendTwin appends the path with or without a trailing slash, which most routers ignore.
func appendTwin(aliases []Alias, path string) []Alias {
	if path == "/" {
		return aliases
	}
	bare, hadSlash := strings.CutSuffix(path, "/")
	return append(aliases, Alias{bare, !hadSlash})
}

// scriptEnd returns where the name of a PHP script ends, if more of the path follows it.
func scriptEnd(path string) int {
	const extension = ".php"
	for at := 0; ; at++ {
		dot := strings.IndexByte(path[at:], '.')
		if dot < 0 {
			return 0
		}
		at += dot
		if end := at + len(extension); end < len(path) && path[end] == '/' && strings.EqualFold(path[at:end], extension) {
			return end
		}
	}
}
