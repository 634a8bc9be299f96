package firewall

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"regexp"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

const (
	tablePrefix = "caddy_guard"
	// mostProcesses bounds the search for a free name.
	mostProcesses = 1000
	// A transaction must fit a socket's usual buffer, and its elements an attribute of 64 KiB.
	elementsAtOnce, rulesAtOnce = 1024, 64
	patience                    = 10 * time.Second
	// sweepEvery only bears on memory: an element that has run out matches nothing.
	sweepEvery = time.Minute
)

var ourTables = regexp.MustCompile("^" + tablePrefix + `(_\d+)?$`)

// Check says what to grant if the process may not change the firewall. It only reads,
// and with offline not even that, since a config is often checked by another user.
func Check(offline bool) error {
	if offline {
		return nil
	}
	_, err := new(nftables.Conn).ListTablesOfFamily(nftables.TableFamilyINet)
	switch {
	case errors.Is(err, os.ErrPermission):
		return errors.New("it needs the capability CAP_NET_ADMIN: grant it with `AmbientCapabilities=CAP_NET_ADMIN` in Caddy's systemd unit, " +
			"or with `--cap-add NET_ADMIN` for Docker")
	case err != nil:
		return fmt.Errorf("the kernel does not offer it (%w): load the module nf_tables, and under systemd add AF_NETLINK to RestrictAddressFamilies", err)
	}
	return nil
}

// setName tells the sets apart. Each holds the networks of one length, so it is a hash
// table, in which they may overlap with another's and run out one by one.
type setName struct {
	layer layer
	is4   bool
	bits  uint8
}

func (n setName) String() string {
	if n.is4 {
		return fmt.Sprintf("%s_ipv4_%d", n.layer, n.bits)
	}
	return fmt.Sprintf("%s_ipv6_%d", n.layer, n.bits)
}

// kernel is one table of nftables. The zero value has yet to claim a name.
type kernel struct {
	claim  io.Closer
	table  *nftables.Table
	conn   *nftables.Conn
	socket *netlink.Conn

	// input sends the packets for our sockets to bans, which drops some.
	input, bans *nftables.Chain
	guarded     int
	sets        map[setName]*nftables.Set
	// running has TCP and UDP while the lease lasts. renewals has how often it was renewed,
	// which gives away a copy that was restored from a saved ruleset.
	running, renewals *nftables.Set
	renewed           uint32
}

// claimName holds a table's name by an abstract socket. Like the table, that belongs
// to the network namespace, and unlike it, it goes with its process.
func claimName(name string) (io.Closer, error) { return net.ListenPacket("unixgram", "@"+name) }

func (k *kernel) name() string {
	if k.table == nil {
		return ""
	}
	return k.table.Name
}

// connect also claims a name, and deletes the tables of processes that have crashed.
func (k *kernel) connect() (err error) {
	if k.conn != nil {
		return nil
	}
	// Closing a socket waits for the kernel, so one is kept for as long as nothing fails.
	k.conn, err = nftables.New(nftables.AsLasting(), nftables.WithSockOptions(func(socket *netlink.Conn) error {
		k.socket = socket
		return socket.SetDeadline(time.Now().Add(patience))
	}))
	if err != nil || k.table != nil {
		return err
	}
	tables, _ := k.conn.ListTablesOfFamily(nftables.TableFamilyINet) // they only hold what has run out
	for _, table := range tables {
		if !ourTables.MatchString(table.Name) {
			continue
		}
		if claim, err := claimName(table.Name); err == nil {
			k.conn.DelTable(table)
			_ = k.conn.Flush() // another process may have been quicker
			claim.Close()
		}
	}
	for n, name := 2, tablePrefix; n <= mostProcesses; n, name = n+1, fmt.Sprint(tablePrefix, "_", n) {
		if k.claim, err = claimName(name); err == nil {
			k.table = &nftables.Table{Name: name, Family: nftables.TableFamilyINet}
			return nil
		}
	}
	k.disconnect()
	return fmt.Errorf("claiming a name for the table: %w", err)
}

func (k *kernel) disconnect() {
	if k.conn != nil {
		_ = k.conn.CloseLasting() // nothing is left to send
		k.conn = nil
	}
}

// commit sends one transaction.
func (k *kernel) commit() error {
	return errors.Join(k.socket.SetDeadline(time.Now().Add(patience)), k.conn.Flush())
}

// delete uses a fresh socket, since one that has failed may hold stale answers.
func (k *kernel) delete() {
	k.disconnect()
	if k.table != nil && k.connect() == nil {
		k.conn.DelTable(k.table)
		_ = k.commit() // there may be none
		k.disconnect()
	}
}

func (k *kernel) release() {
	if k.claim != nil {
		k.claim.Close()
	}
}

// create replaces the table with one that has no ban and guards no socket.
func (k *kernel) create() error {
	k.disconnect()
	if err := k.connect(); err != nil {
		return err
	}
	// Adding it first lets the deletion succeed.
	k.conn.AddTable(k.table)
	k.conn.DelTable(k.table)
	k.conn.AddTable(k.table)
	k.input = k.conn.AddChain(&nftables.Chain{
		Table: k.table, Name: "input", Type: nftables.ChainTypeFilter, Hooknum: nftables.ChainHookInput, Priority: nftables.ChainPriorityRef(-10),
	})
	k.bans = k.conn.AddChain(&nftables.Chain{Table: k.table, Name: "bans"})
	k.running = &nftables.Set{Table: k.table, Name: "running", KeyType: nftables.TypeInetProto, HasTimeout: true}
	k.renewals = &nftables.Set{Table: k.table, Name: "renewals", KeyType: nftables.TypeMark, KeyByteOrder: binaryutil.NativeEndian}
	k.sets, k.guarded = map[setName]*nftables.Set{}, 0
	k.renewed = uint32(time.Now().Unix())
	if err := errors.Join(k.conn.AddSet(k.running, leased), k.conn.AddSet(k.renewals, k.renewal())); err != nil {
		return err
	}
	k.conn.AddRule(&nftables.Rule{Table: k.table, Chain: k.bans, Exprs: returnUnlessIn(k.running)})
	return k.commit()
}

var leased = []nftables.SetElement{{Key: []byte{unix.IPPROTO_TCP}, Timeout: lease}, {Key: []byte{unix.IPPROTO_UDP}, Timeout: lease}}

func (k *kernel) renewal() []nftables.SetElement {
	return []nftables.SetElement{{Key: binaryutil.NativeEndian.PutUint32(k.renewed)}}
}

// renew extends the lease. It fails if the table is not the one that was last renewed.
func (k *kernel) renew() error {
	k.conn.FlushSet(k.running)
	err := errors.Join(k.conn.SetAddElements(k.running, leased), k.conn.SetDeleteElements(k.renewals, k.renewal()))
	k.renewed++
	return errors.Join(err, k.conn.SetAddElements(k.renewals, k.renewal()), k.commit())
}

func (k *kernel) hasItsRules() bool {
	has := func(chain *nftables.Chain, want int) bool {
		rules, err := k.conn.GetRules(k.table, chain)
		return err == nil && len(rules) == want
	}
	return k.socket.SetDeadline(time.Now().Add(patience)) == nil && has(k.input, k.guarded) && has(k.bans, 1+len(k.sets))
}

// guard has the bans apply to these sockets, and no others.
func (k *kernel) guard(sockets []Socket) error {
	k.conn.FlushChain(k.input)
	k.guarded = len(sockets)
	for i, socket := range sockets {
		k.conn.AddRule(&nftables.Rule{Table: k.table, Chain: k.input, Exprs: jumpIfFor(socket, k.bans)})
		if (i+1)%rulesAtOnce == 0 {
			if err := k.commit(); err != nil {
				return err
			}
		}
	}
	return k.commit()
}

// write adds elements. With replace it first removes any that are there, and those
// with no time left are only removed.
func (k *kernel) write(l layer, elements []element, replace bool) error {
	bySet := map[setName][]nftables.SetElement{}
	for _, e := range elements {
		address := e.Network().Addr()
		name, written := setName{l, address.Is4(), e.Bits}, nftables.SetElement{Key: address.AsSlice()}
		if e.left > 0 {
			written.Timeout = max(e.left, time.Millisecond) // zero would be for ever
		}
		if e.left > 0 || k.sets[name] != nil {
			bySet[name] = append(bySet[name], written)
		}
	}
	for name, all := range bySet {
		set, err := k.set(name)
		if err != nil {
			return err
		}
		for some := range slices.Chunk(all, elementsAtOnce) {
			if replace {
				// Deleting an element that has run out would fail, so each is added first.
				err = errors.Join(k.conn.SetAddElements(set, some), k.conn.SetDeleteElements(set, keysOf(some)))
				some = slices.DeleteFunc(some, func(e nftables.SetElement) bool { return e.Timeout == 0 })
			}
			if len(some) > 0 {
				err = errors.Join(err, k.conn.SetAddElements(set, some))
			}
			if err = errors.Join(err, k.commit()); err != nil {
				return err
			}
		}
	}
	return nil
}

func keysOf(elements []nftables.SetElement) []nftables.SetElement {
	keys := make([]nftables.SetElement, len(elements))
	for i := range elements {
		keys[i].Key = elements[i].Key
	}
	return keys
}

// set adds a set and its rule when it is first needed.
func (k *kernel) set(name setName) (*nftables.Set, error) {
	if set := k.sets[name]; set != nil {
		return set, nil
	}
	set := &nftables.Set{Table: k.table, Name: name.String(), KeyType: familyOf(name.is4).keyType, HasTimeout: true}
	if err := k.addTimedSet(set); err != nil {
		return nil, err
	}
	k.sets[name] = set
	k.conn.AddRule(&nftables.Rule{Table: k.table, Chain: k.bans, Exprs: dropIfFrom(name, set)})
	return set, k.commit()
}

// addTimedSet is AddSet with an interval for sweeping, which the library cannot set. By
// default the kernel looks at every element each second: 7% of a core for a million.
func (k *kernel) addTimedSet(set *nftables.Set) error {
	fields := netlink.NewAttributeEncoder()
	fields.ByteOrder = binary.BigEndian
	fields.String(unix.NFTA_SET_TABLE, set.Table.Name)
	fields.String(unix.NFTA_SET_NAME, set.Name)
	fields.Uint32(unix.NFTA_SET_ID, 1)
	fields.Uint32(unix.NFTA_SET_FLAGS, unix.NFT_SET_TIMEOUT)
	fields.Uint32(unix.NFTA_SET_KEY_TYPE, set.KeyType.GetNFTMagic())
	fields.Uint32(unix.NFTA_SET_KEY_LEN, set.KeyType.Bytes)
	fields.Uint32(unix.NFTA_SET_GC_INTERVAL, uint32(sweepEvery.Milliseconds()))
	encoded, err := fields.Encode()
	if err = errors.Join(err, k.socket.SetDeadline(time.Now().Add(patience))); err != nil {
		return err
	}
	batch := []byte{unix.AF_UNSPEC, unix.NFNETLINK_V0, 0, unix.NFNL_SUBSYS_NFTABLES}
	_, err = k.socket.SendMessages([]netlink.Message{
		{Header: netlink.Header{Type: unix.NFNL_MSG_BATCH_BEGIN, Flags: netlink.Request}, Data: batch},
		{
			Header: netlink.Header{Type: unix.NFNL_SUBSYS_NFTABLES<<8 | unix.NFT_MSG_NEWSET, Flags: netlink.Request | netlink.Acknowledge | netlink.Create},
			Data:   append([]byte{byte(set.Table.Family), unix.NFNETLINK_V0, 0, 0}, encoded...),
		},
		{Header: netlink.Header{Type: unix.NFNL_MSG_BATCH_END, Flags: netlink.Request}, Data: batch},
	})
	if err == nil {
		_, err = k.socket.Receive()
	}
	return err
}
