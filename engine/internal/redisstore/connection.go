package redisstore

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/valkey-io/valkey-go"
)

const (
	// minPatience is the least time given to work that no request waits for.
	minPatience = 2 * time.Second
	// maxBatch keeps one run of the script short, as it holds up the server.
	maxBatch = 64
	// lateAfter is how long past its timeout the server still judges a
	// request. It allows for a small step of the server's clock.
	lateAfter = time.Second
)

// connection is a client that has reached the store. It is dropped whole when
// the store goes down: a new one resolves names and learns the topology anew.
type connection struct {
	store   *Store
	client  valkey.Client
	cluster bool
	// probeKeys holds a key on every master.
	probeKeys []string
	// skew is the most that a master's clock can be ahead of Store.uptime.
	skew atomic.Int64
	// broken is closed when the breaker opens.
	broken chan struct{}

	// The store's mutex guards the rest. underWay counts the requests that were
	// sent and not answered; exclusive is set while one of them settles.
	senders, underWay int
	exclusive         bool
}

func (s *Store) patience() time.Duration { return max(minPatience, s.settings.Timeout) }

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
		ClusterOption:    valkey.ClusterOption{MaxMovedRedirections: 5},
		ConnWriteTimeout: 2 * s.patience(),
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
func (s *Store) dial() (*connection, error) {
	client, err := valkey.NewClient(s.clientOptions())
	if err != nil {
		return nil, s.explain(err)
	}
	c := &connection{store: s, client: client, cluster: client.Mode() == valkey.ClientModeCluster, broken: make(chan struct{})}
	if err = c.chooseProbeKeys(); err == nil {
		err = c.probe(opAudit, s.patience())
	}
	if err != nil {
		c.close()
		return nil, s.explain(err)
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
	}
	return err
}

// close does not wait, as closing a client waits for a frozen server.
func (c *connection) close() { go c.client.Close() }

func (c *connection) chooseProbeKeys() error {
	if !c.cluster {
		c.probeKeys = []string{c.store.namespace.probeKey("0")}
		return nil
	}
	owners, err := c.slotOwners()
	if err != nil {
		return err
	}
	// Numbers below this bound are tags for every slot.
	const tags = 110_000
	missing := map[string]bool{}
	for _, owner := range owners {
		missing[owner] = true
	}
	delete(missing, "")
	for tag := 0; tag < tags && len(missing) > 0; tag++ {
		key := c.store.namespace.probeKey(strconv.Itoa(tag))
		if owner := owners[slotOf(key)]; missing[owner] {
			delete(missing, owner)
			c.probeKeys = append(c.probeKeys, key)
		}
	}
	if len(c.probeKeys) == 0 {
		return errors.New("no node of the cluster serves a slot")
	}
	return nil
}

// slotOwners returns the ID of each slot's master, from any node that answers.
func (c *connection) slotOwners() ([]string, error) {
	var ranges []valkey.ValkeyMessage
	var err error
	for _, node := range c.client.Nodes() {
		ctx, cancel := context.WithTimeout(context.Background(), c.store.patience())
		ranges, err = node.Do(ctx, node.B().ClusterSlots().Build()).ToArray()
		cancel()
		if len(ranges) > 0 {
			break
		}
	}
	owners := make([]string, clusterSlots)
	for _, slots := range ranges {
		fields, _ := slots.ToArray()
		if len(fields) < 3 {
			return nil, errBadReply
		}
		first, _ := fields[0].AsInt64()
		last, _ := fields[1].AsInt64()
		master, _ := fields[2].ToArray()
		if len(master) < 3 || first < 0 || last >= clusterSlots {
			return nil, errBadReply
		}
		id, _ := master[2].ToString()
		for slot := first; slot <= last; slot++ {
			owners[slot] = id
		}
	}
	return owners, err
}

// probe runs an operation on every master, and reads their clocks.
func (c *connection) probe(op operation, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	requests := make([]*request, len(c.probeKeys))
	for i := range requests {
		requests[i] = &request{op: op, keys: c.probeKeys[i : i+1], replyBytes: numberBytes}
	}
	sent := c.store.uptime()
	c.exchange(ctx, requests)
	skew := time.Duration(math.MinInt64)
	for _, r := range requests {
		if errors.Is(r.err, context.DeadlineExceeded) {
			return timeoutError(timeout)
		}
		if r.err != nil {
			return r.err
		}
		skew = max(skew, time.Duration(numberAt(r.reply, 0))*time.Microsecond-sent)
	}
	c.skew.Store(int64(skew))
	return nil
}
