package caddytest

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net"
	"regexp"
	"strconv"
	"strings"
	"testing"
)

// safeOptions keep every Caddyfile on loopback, off ACME and out of trust stores.
var safeOptions = []string{
	"default_bind 127.0.0.1", "local_certs", "skip_install_trust", "auto_https disable_redirects", "persist_config off",
}

var (
	portVariable = regexp.MustCompile(`\$(PORT\w*|ADMIN)\b`)
	// globalBlock matches up to the brace that opens the global options.
	globalBlock = regexp.MustCompile(`^\s*(#.*\n\s*)*\{\s`)
)

// Site is a Caddyfile with one site on $PORT that answers "ok" unless its
// directives do otherwise. definitions go into the guard global option.
// 127.0.0.1 is a trusted proxy, so [From] sets the client's address.
func Site(definitions, directives string) string {
	return fmt.Sprintf(`{
	guard {
		%s
	}
	servers {
		trusted_proxies static 127.0.0.1/32
		trusted_proxies_strict
	}
}
:$PORT {
	%s
	respond ok
}
`, definitions, directives)
}

// Render replaces $PORT, and any $PORT<suffix>, with a free port that stays the
// same for this instance, $ADMIN with the admin port, and $DIR with its
// directory. A Caddyfile also gets those of safeOptions that it does not set.
func (c *Caddy) Render(config string) string {
	config = strings.ReplaceAll(c.WithPorts(config), "$DIR", c.Dir)
	if json.Valid([]byte(config)) {
		return config
	}
	var options string
	for _, option := range safeOptions {
		if name, _, _ := strings.Cut(option, " "); !strings.Contains(config, name) {
			options += "\t" + option + "\n"
		}
	}
	if opening := globalBlock.FindString(config); opening != "" {
		return opening + options + config[len(opening):] + "\n"
	}
	return "{\n" + options + "}\n" + config
}

// WithPorts replaces the port variables in a text.
func (c *Caddy) WithPorts(text string) string {
	return portVariable.ReplaceAllStringFunc(text, func(variable string) string { return strconv.Itoa(c.Port(variable[1:])) })
}

// WriteConfig renders the config into the directory and returns its name there.
func (c *Caddy) WriteConfig(config string) string {
	name, rendered := "Caddyfile", c.Render(config)
	if json.Valid([]byte(rendered)) {
		name = "caddy.json"
	}
	c.WriteFile(name, rendered)
	return name
}

// Port is the port of a config variable such as "PORT" or "PORT_DB".
func (c *Caddy) Port(variable string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ports[variable] == 0 {
		c.ports[variable] = FreePort(c.t)
	}
	return c.ports[variable]
}

// Address is 127.0.0.1 and the port of a config variable.
func (c *Caddy) Address(variable string) string { return loopback(c.Port(variable)) }

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }

// FreePort returns a TCP and UDP port that is the test's own until it ends.
// Caddy binds with SO_REUSEPORT, so a clash would not fail but share traffic.
// The port is below the ephemeral range, and claimed against other test
// processes by holding its twin, 10,000 lower.
func FreePort(t testing.TB) int {
	t.Helper()
	for range 1000 {
		port := 21000 + rand.IntN(10000)
		claim, err := net.Listen("tcp", loopback(port-10000))
		if err != nil {
			continue
		}
		if isFree(port) {
			t.Cleanup(func() { claim.Close() })
			return port
		}
		claim.Close()
	}
	t.Fatal("no free port on loopback")
	return 0
}

func isFree(port int) bool {
	tcp, err := net.Listen("tcp", loopback(port))
	if err != nil {
		return false
	}
	defer tcp.Close()
	udp, err := net.ListenPacket("udp", loopback(port))
	return err == nil && udp.Close() == nil
}
