package firewall

import (
	"net"
	"net/netip"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// register is the one in which every rule here works.
const register = 1

// family says where a version of IP has its addresses.
type family struct {
	protocol            byte
	keyType             nftables.SetDatatype
	source, destination uint32
}

func familyOf(is4 bool) family {
	if is4 {
		return family{unix.NFPROTO_IPV4, nftables.TypeIPAddr, 12, 16}
	}
	return family{unix.NFPROTO_IPV6, nftables.TypeIP6Addr, 8, 24}
}

func ifMeta(key expr.MetaKey, value byte) []expr.Any {
	return []expr.Any{&expr.Meta{Key: key, Register: register}, &expr.Cmp{Op: expr.CmpOpEq, Register: register, Data: []byte{value}}}
}

func (f family) load(offset uint32) expr.Any {
	return &expr.Payload{DestRegister: register, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: f.keyType.Bytes}
}

// jumpIfFor is `[ip daddr <address>] tcp dport <ports> jump <chain>`.
func jumpIfFor(s Socket, chain *nftables.Chain) (rule []expr.Any) {
	if s.Local.IsValid() {
		f := familyOf(s.Local.Addr().Is4())
		if rule = ifMeta(expr.MetaKeyNFPROTO, f.protocol); s.Local.IsSingleIP() {
			rule = append(rule, f.load(f.destination), &expr.Cmp{Op: expr.CmpOpEq, Register: register, Data: s.Local.Addr().AsSlice()})
		}
	}
	rule = append(append(rule, ifMeta(expr.MetaKeyL4PROTO, s.protocol())...), &expr.Payload{DestRegister: register, Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2})
	first, last := binaryutil.BigEndian.PutUint16(s.FirstPort), binaryutil.BigEndian.PutUint16(s.LastPort)
	if s.FirstPort == s.LastPort {
		rule = append(rule, &expr.Cmp{Op: expr.CmpOpEq, Register: register, Data: first})
	} else {
		rule = append(rule, &expr.Range{Op: expr.CmpOpEq, Register: register, FromData: first, ToData: last})
	}
	return append(rule, &expr.Verdict{Kind: expr.VerdictJump, Chain: chain.Name})
}

// returnUnlessIn is `meta l4proto != @set return`.
func returnUnlessIn(set *nftables.Set) []expr.Any {
	return []expr.Any{
		&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: register},
		&expr.Lookup{SourceRegister: register, SetName: set.Name, SetID: set.ID, Invert: true},
		&expr.Verdict{Kind: expr.VerdictReturn},
	}
}

// dropIfFrom is `ip saddr & <mask> @set counter drop`.
func dropIfFrom(name setName, set *nftables.Set) []expr.Any {
	f := familyOf(name.is4)
	rule := append(ifMeta(expr.MetaKeyNFPROTO, f.protocol), f.load(f.source))
	if size := f.keyType.Bytes; uint32(name.bits) < 8*size {
		rule = append(rule, &expr.Bitwise{
			SourceRegister: register, DestRegister: register, Len: size, Mask: net.CIDRMask(int(name.bits), int(8*size)), Xor: make([]byte, size),
		})
	}
	return append(rule, &expr.Lookup{SourceRegister: register, SetName: set.Name, SetID: set.ID}, &expr.Counter{}, &expr.Verdict{Kind: expr.VerdictDrop})
}

// Inherited describes a TCP or UDP socket that the process was given, as by systemd.
func Inherited(fd int) (s Socket, ok bool) {
	kind, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_TYPE)
	if err != nil {
		return s, false
	}
	var local netip.Addr
	var port int
	anyFamily := false
	switch bound, _ := unix.Getsockname(fd); bound := bound.(type) {
	case *unix.SockaddrInet4:
		local, port = netip.AddrFrom4(bound.Addr), bound.Port
	case *unix.SockaddrInet6:
		only6, _ := unix.GetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_V6ONLY)
		local, port, anyFamily = netip.AddrFrom16(bound.Addr).Unmap(), bound.Port, only6 == 0
	default:
		return s, false
	}
	s = Socket{UDP: kind == unix.SOCK_DGRAM, FirstPort: uint16(port), LastPort: uint16(port)}
	if !local.IsUnspecified() {
		s.Local = netip.PrefixFrom(local, local.BitLen())
	} else if !anyFamily {
		s.Local = netip.PrefixFrom(local, 0)
	}
	return s, true
}
