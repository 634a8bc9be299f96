package redisstore

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/pool"
	"github.com/caddyguard/caddy-guard/engine/internal/setting"
)

// mostStoredKeys is the largest max_keys of a store.
const mostStoredKeys = 10_000_000_000

// Config is a Redis or Valkey server, Sentinel group or Cluster. Placeholders
// such as {env.NAME} in its options are resolved at load.
type Config struct {
	// "redis", which serves Valkey too.
	Type string `json:"type"`
	// redis://host:port/db, or rediss:// for TLS.
	URL string `json:"url"`
	// More Cluster nodes or sentinels to start from, as host:port.
	Address setting.List `json:"address,omitempty"`
	// Credentials, if they are not in the URL.
	Username string `json:"username,omitempty"`
	Password string `json:"password,omitempty"`
	// PEM certificates that verify a rediss:// server, instead of the system's.
	CAFile string `json:"ca_file,omitempty"`
	// The name in the server's certificate, if that differs from its address.
	TLSServerName string `json:"tls_server_name,omitempty"`
	// A PEM client certificate and its key, for a server that asks for one.
	CertFile string `json:"cert_file,omitempty"`
	KeyFile  string `json:"key_file,omitempty"`
	// The master's name. With it, the URL and addresses are of sentinels.
	SentinelMaster string `json:"sentinel_master,omitempty"`
	// Credentials for the sentinels themselves.
	SentinelUsername string `json:"sentinel_username,omitempty"`
	SentinelPassword string `json:"sentinel_password,omitempty"`
	// The start of every key.
	Prefix string `json:"prefix,omitempty"`
	// The longest that the store may take to answer. The default is 100ms.
	Timeout setting.Duration `json:"timeout,omitempty"`
	// About the most keys that the fleet's limiters keep in the store. Beyond
	// it, each node counts new keys by itself. The default is a million.
	MaxKeys int64 `json:"max_keys,omitempty"`
	// Where this was written. The Caddyfile adapter fills it in.
	Origin setting.Origin `json:"origin,omitzero"`
}

// Check finds the mistakes that show before placeholders are resolved.
func (c Config) Check() error {
	if c.Type == "" || c.URL == "" {
		return setting.Problem("url", "a store needs a type and a URL: write `store <name> redis redis://host:6379`")
	}
	return cmp.Or(
		setting.OneOf("type", c.Type, "redis"),
		setting.Between("timeout", c.Timeout, setting.Duration(time.Millisecond), setting.Duration(time.Minute)),
		setting.Between("max_keys", c.MaxKeys, 1, mostStoredKeys),
	)
}

// Open returns the client of a config that has been checked. It is an earlier config's if the options are the same.
func (c Config) Open(name string, leases *pool.Leases, expand func(option, text string) (string, error), log *slog.Logger) (*Store, error) {
	var failure error
	resolve := func(option, text string) string {
		resolved, err := expand(option, text)
		failure = cmp.Or(failure, err)
		return resolved
	}
	options := Options{
		URL:              resolve("url", c.URL),
		Username:         resolve("username", c.Username),
		Password:         resolve("password", c.Password),
		CAFile:           resolve("ca_file", c.CAFile),
		TLSServerName:    resolve("tls_server_name", c.TLSServerName),
		CertFile:         resolve("cert_file", c.CertFile),
		KeyFile:          resolve("key_file", c.KeyFile),
		MaxKeys:          c.MaxKeys,
		Prefix:           resolve("prefix", c.Prefix),
		SentinelMaster:   resolve("sentinel_master", c.SentinelMaster),
		SentinelUsername: resolve("sentinel_username", c.SentinelUsername),
		SentinelPassword: resolve("sentinel_password", c.SentinelPassword),
		Timeout:          time.Duration(c.Timeout),
	}
	for _, address := range c.Address {
		options.Addresses = append(options.Addresses, resolve("address", address))
	}
	if failure != nil {
		return nil, failure
	}
	// A renewed TLS file makes a new client. An unreadable one is reported by New.
	description := fmt.Appendf(nil, "%q %#v", name, options)
	for _, path := range []string{options.CAFile, options.CertFile, options.KeyFile} {
		content, _ := os.ReadFile(path)
		description = fmt.Appendf(description, " %q", content)
	}
	identity := sha256.Sum256(description)
	// Operators change a store's options when it fails, which must let no refused key in.
	refusals := pool.Memory(leases, "refusals", fmt.Sprintf("%q %q", name, options.Prefix), NewRefusals)
	return pool.Acquire(leases, "store", string(identity[:]), func() (*Store, error) {
		client, err := New(name, options, log)
		if err == nil {
			client.ShareRefusals(refusals)
		}
		return client, err
	}, (*Store).Close)
}
