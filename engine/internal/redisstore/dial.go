package redisstore

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/valkey-io/valkey-go"
)

func (s *Store) clientOptions() valkey.ClientOption {
	dialer := net.Dialer{Timeout: s.patience(), KeepAlive: time.Second}
	return valkey.ClientOption{
		InitAddress: slices.Clone(s.settings.seeds),
		Username:    s.settings.Username,
		Password:    s.settings.Password,
		SelectDB:    s.settings.database,
		TLSConfig:   s.settings.tls,
		Dialer:      dialer,
		Sentinel: valkey.SentinelOption{
			MasterSet:               s.settings.SentinelMaster,
			Username:                s.settings.SentinelUsername,
			Password:                s.settings.SentinelPassword,
			TLSConfig:               s.settings.tls,
			Dialer:                  dialer,
			TopologyRefreshInterval: 5 * time.Second,
		},
		ClusterOption: valkey.ClusterOption{MaxMovedRedirections: 5},
		// The watchdog finds a silent server. The client's own check would also
		// blame it for delays in this process.
		ConnWriteTimeout: maxOwnDelay + s.patience(),
		// A request whose answer was lost may have been charged.
		DisableRetry:  true,
		DisableCache:  true,
		ClientSetInfo: valkey.DisableClientSetInfo,
		// One connection a server, always read, so that its end is seen at once.
		PipelineMultiplex:   -1,
		BlockingPipeline:    -1,
		AlwaysPipelining:    true,
		RingScaleEachConn:   8,
		ReadBufferEachConn:  32 << 10,
		WriteBufferEachConn: 32 << 10,
	}
}

// dial connects, and checks that every master runs all that the script needs.
// Where the server turns down one way of asking, it tries the other.
func (s *Store) dial() (*connection, error) {
	options := s.clientOptions()
	var asPassword error
	for {
		c, err := s.dialWith(options)
		if err == nil {
			return c, nil
		}
		said := func(text string) bool { return strings.Contains(err.Error(), text) }
		switch {
		case !options.AlwaysRESP2 && (said("NOPROTO") || said("NOAUTH") && options.Password != ""):
			// Some proxies also want AUTH before any HELLO.
			options.AlwaysRESP2 = true
		case hidesTopology(err) && !options.ClusterOption.PreferClusterShards:
			options.ClusterOption.PreferClusterShards = true
		case hidesTopology(err) && !options.AlwaysRESP2:
			// Over RESP3 the client asks version 8 for CLUSTER SHARDS alone.
			options.AlwaysRESP2 = true
		case s.settings.passwordMayBeUser && asPassword == nil && (said("WRONGPASS") || said("NOPERM") || said("without any password")):
			// The URL may name a user who needs no password.
			asPassword, options.Username, options.Password = err, options.Password, ""
		case asPassword != nil:
			return nil, s.explain(asPassword)
		default:
			return nil, s.explain(err)
		}
	}
}

// hidesTopology reports whether a Cluster would not say where its slots are.
func hidesTopology(err error) bool {
	return serverSaid(err, "MOVED ") || serverSaid(err, "NOPERM") && serverSaid(err, "'cluster")
}

func (s *Store) dialWith(options valkey.ClientOption) (*connection, error) {
	c := &connection{store: s, watchdog: newWatchdog(s.settings.Timeout), broken: make(chan struct{})}
	c.resting, c.closed = make(chan struct{}), make(chan struct{})
	s.mu.Lock()
	if s.state != down {
		// Requests wait for this connection, and may have begun to already.
		c.watchdog = s.watchdog
	}
	s.mu.Unlock()
	options.DialCtxFn, options.InitAddress = c.watchdog.dial, slices.Clone(options.InitAddress)
	var err error
	if c.client, err = valkey.NewClient(options); err != nil {
		return nil, err
	}
	if err = c.survey(); err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

// explain rewords a failure to connect, with the fix if the options are at fault.
func (s *Store) explain(err error) error {
	text := err.Error()
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return timeoutError(s.patience())
	case s.settings.SentinelMaster != "" && strings.Contains(text, "No such master"):
		return fmt.Errorf("%w; sentinel_master must be a name that the Sentinels monitor", err)
	case strings.Contains(text, "cluster support disabled"):
		return fmt.Errorf("%w; addresses is only for a Cluster, or for Sentinels with sentinel_master", err)
	case strings.Contains(text, "unknown command 'EVAL"):
		return fmt.Errorf("%w; if the url names a Sentinel, set sentinel_master", err)
	case strings.Contains(text, "NOAUTH"):
		return fmt.Errorf("%w; set password, or sentinel_password for a Sentinel", err)
	case strings.Contains(text, "unknown authority"):
		return fmt.Errorf("%w; set ca_file to the certificate that signed the server's", err)
	case strings.Contains(text, "x509: certificate is"), strings.Contains(text, "x509: cannot validate certificate for"):
		return fmt.Errorf("%w; set tls_server_name to a name in the server's certificate", err)
	case strings.Contains(text, "remote error: tls") && strings.Contains(text, "certificate"):
		return fmt.Errorf("%w; set cert_file and key_file to a client certificate that the server trusts", err)
	case hidesTopology(err):
		return fmt.Errorf("%w; the server is one node of a Cluster, so allow the user cluster|slots or cluster|shards", err)
	}
	return err
}
