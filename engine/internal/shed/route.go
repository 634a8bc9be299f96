package shed

import (
	"hash/maphash"
	"net/http"
	"strings"
)

const (
	// routeDepth is how many segments of a path tell routes apart.
	routeDepth = 3
	// longestWord is the most that a segment can have and still be taken for a name.
	longestWord = 24
)

var routeSeed = maphash.MakeSeed()

// RouteOf gives one number to requests that are likely to cost the same. It reads the
// method, the host, the start of the path without its identifiers, and the name of the
// query's first parameter.
func RouteOf(method, host, path, query string) uint64 {
	var buffer [192]byte
	shape := append(append(buffer[:0], clip(method, 8)...), clip(host, 64)...)
	for depth := 0; path != "" && depth < routeDepth; depth++ {
		var segment string
		segment, path, _ = strings.Cut(strings.TrimPrefix(path, "/"), "/")
		shape = append(append(shape, '/'), nameIn(segment, depth)...)
	}
	name, _, _ := strings.Cut(clip(query, longestWord), "=")
	return maphash.Bytes(routeSeed, append(append(shape, '?'), nameIn(name, 0)...))
}

func clip(text string, most int) string { return text[:min(len(text), most)] }

// nameIn is what a segment says about its route: only the extension of a file in a
// folder, and nothing of an identifier.
func nameIn(segment string, depth int) string {
	if dot := strings.LastIndexByte(segment, '.'); dot >= 0 && len(segment)-dot <= 6 {
		if extension := segment[dot:]; extension != ".php" && depth > 0 || isIdentifier(segment) {
			return extension
		}
	}
	if isIdentifier(segment) {
		return "*"
	}
	return segment
}

func isIdentifier(segment string) bool {
	if len(segment) > longestWord {
		return true
	}
	for i := range len(segment) {
		if segment[i]-'0' <= 9 {
			return true
		}
	}
	return false
}

var checkerAgents = [...]string{
	"kube-probe/", "ELB-HealthChecker/", "GoogleHC/", "Envoy/HC", "Consul Health Check", "Amazon-Route53-Health-Check-Service",
}

// IsHealthCheck reports whether a request looks like a balancer's. Anyone can send
// such a request, so it earns only one of a few places that are kept for them.
func IsHealthCheck(method, path, userAgent string) bool {
	if method != http.MethodGet && method != http.MethodHead {
		return method == http.MethodOptions && (path == "/" || path == "*")
	}
	for _, agent := range checkerAgents {
		if strings.HasPrefix(userAgent, agent) {
			return true
		}
	}
	path = strings.TrimSuffix(path, "/")
	switch strings.TrimPrefix(path[strings.LastIndexByte(path, '/')+1:], "_") {
	case "health", "healthz", "healthy", "healthcheck", "health-check", "health_check", "live", "livez", "liveness",
		"ready", "readyz", "readiness", "ping", "up":
		return true
	}
	return false
}
