package engine

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/caddyguard/caddy-guard/engine/internal/pool"
	"github.com/caddyguard/caddy-guard/engine/internal/redisstore"
)

// defaultStore is the store that shares overrides and `distributed` zones.
const defaultStore = "default"

// mostStoredKeys is the largest max_keys of a store.
const mostStoredKeys = 10_000_000_000

// Store is a Redis or Valkey server, Sentinel group or Cluster. Placeholders
// such as {env.NAME} in its options are resolved at load.
type Store struct {
	// "redis", which serves Valkey too.
	Type string `json:"type"`
	// redis://host:port/db, or rediss:// for TLS.
	URL string `json:"url"`
	// More Cluster nodes or sentinels to start from, as host:port.
	Address List `json:"address,omitempty"`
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
	Timeout Duration `json:"timeout,omitempty"`
	// About the most keys that the fleet's limiters keep in the store. Beyond
	// it, each node counts new keys by itself. The default is a million.
	MaxKeys int64 `json:"max_keys,omitempty"`
	// Where this was written. The Caddyfile adapter fills it in.
	Origin Origin `json:"origin,omitzero"`
}

// Check finds the mistakes that show before placeholders are resolved.
func (c Store) Check() error {
	if c.Type == "" || c.URL == "" {
		return optionError("url", "a store needs a type and a URL: write `store <name> redis redis://host:6379`")
	}
	return firstError(
		oneOf("type", c.Type, "redis"),
		between("timeout", c.Timeout, Duration(time.Millisecond), Duration(time.Minute)),
		between("max_keys", c.MaxKeys, 1, mostStoredKeys),
	)
}

func (e *Engine) addStore(name string, config Store) error {
	client, err := config.open(e, name)
	if err != nil {
		return config.Origin.Wrap(fmt.Sprintf("store %q", name), err)
	}
	e.stores[name] = client
	return nil
}

func (c Store) open(e *Engine, name string) (*redisstore.Store, error) {
	if err := firstError(CheckName(name), c.Check()); err != nil {
		return nil, err
	}
	var failure error
	resolve := func(option, text string) string {
		resolved, err := e.expand(option, text)
		failure = firstError(failure, err)
		return resolved
	}
	options := redisstore.Options{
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
	refusals := pool.Memory(e.leases, "refusals", fmt.Sprintf("%q %q", name, options.Prefix), redisstore.NewRefusals)
	return pool.Acquire(e.leases, "store", string(identity[:]), func() (*redisstore.Store, error) {
		client, err := redisstore.New(name, options, e.host.ProcessLog)
		if err == nil {
			client.ShareRefusals(refusals)
		}
		return client, err
	}, (*redisstore.Store).Close)
}

func (e *Engine) storeNamed(name string) (*redisstore.Store, error) {
	found, ok := e.stores[name]
	if !ok {
		return nil, fmt.Errorf("store: %w", undefined("store", name, slices.Collect(maps.Keys(e.stores))))
	}
	return found, nil
}
