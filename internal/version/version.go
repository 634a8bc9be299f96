// Package version says which code a binary holds, and which formats it stores.
package version

import (
	"runtime/debug"
	"strings"
)

const (
	modulePath = "github.com/caddyguard/caddy-guard"
	// release is the latest release in this source. scripts/tools.sh reads this line.
	release = "v0.3.0"
	// archivedCommit is filled in by `git archive`, as .gitattributes asks.
	archivedCommit = "$Format:%h$"
)

// stamp is set at link time by the project's scripts, which can ask git.
var stamp string

// Guard is the version of caddy-guard in a build.
func Guard(build *debug.BuildInfo) string { return guard(build, stamp, archivedCommit) }

// Go records no version for code that came from a folder. The source then
// speaks for itself.
func guard(build *debug.BuildInfo, stamp, archivedCommit string) string {
	module := find(build, modulePath)
	switch {
	case stamp != "":
		return stamp
	case module != nil && isVersioned(module):
		return describe(module)
	case !strings.HasPrefix(archivedCommit, "$"):
		return release + "+" + archivedCommit
	case module != nil && module.Replace != nil:
		return release + " or later, from " + module.Replace.Path
	}
	return release + " or later"
}

func isVersioned(module *debug.Module) bool {
	if module.Replace != nil {
		module = module.Replace
	}
	return strings.HasPrefix(module.Version, "v")
}

// Of is the version of a module in a build, with what replaces it, or "" if
// the build does not say.
func Of(build *debug.BuildInfo, path string) string {
	if module := find(build, path); module != nil {
		return describe(module)
	}
	return ""
}

func describe(module *debug.Module) string {
	if module.Replace == nil {
		return module.Version
	}
	return module.Version + " => " + module.Replace.Path + " " + module.Replace.Version
}

func find(build *debug.BuildInfo, path string) *debug.Module {
	if build == nil {
		return nil
	}
	for _, module := range append([]*debug.Module{&build.Main}, build.Deps...) {
		if module.Path == path {
			return module
		}
	}
	return nil
}
