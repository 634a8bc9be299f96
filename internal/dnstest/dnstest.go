// Package dnstest runs a DNS server on loopback for tests.
package dnstest

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
)

const mostRemembered = 10_000

// Server answers from its own records, and says that other names do not exist.
type Server struct {
	// Address is its host:port.
	Address string

	mu        sync.Mutex
	records   map[string][]dnsmessage.ResourceBody
	failing   bool
	silentFor []string
	asked     []string
}

// Start serves until the test ends.
func Start(t testing.TB) *Server {
	t.Helper()
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	s := &Server{Address: conn.LocalAddr().String(), records: map[string][]dnsmessage.ResourceBody{}}
	go func() {
		for buffer := make([]byte, 1500); ; {
			n, client, err := conn.ReadFrom(buffer)
			if err != nil {
				return
			}
			if reply := s.answer(buffer[:n]); reply != nil {
				_, _ = conn.WriteTo(reply, client) // a client that has left needs no answer
			}
		}
	}()
	return s
}

func (s *Server) answer(query []byte) []byte {
	var m dnsmessage.Message
	if m.Unpack(query) != nil || len(m.Questions) != 1 {
		return nil
	}
	question := m.Questions[0]
	name := strings.ToLower(question.Name.String())
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.asked) < mostRemembered {
		s.asked = append(s.asked, name)
	}
	m.Response, m.RecursionAvailable, m.Additionals = true, true, nil
	switch {
	case slices.ContainsFunc(s.silentFor, func(zone string) bool { return strings.HasSuffix(name, zone) }):
		return nil
	case s.failing:
		m.RCode = dnsmessage.RCodeServerFailure
	case s.records[name] == nil:
		m.RCode = dnsmessage.RCodeNameError
	default:
		for _, body := range s.records[name] {
			m.Answers = append(m.Answers, dnsmessage.Resource{Header: dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class}, Body: body})
		}
	}
	reply, _ := m.Pack() // a record that does not pack gets no answer
	return reply
}

func (s *Server) add(name string, body dnsmessage.ResourceBody) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.records[name] = append(s.records[name], body)
}

// Reverse gives an address a name, as whoever has the address can.
func (s *Server) Reverse(address, host string) {
	ip, name := netip.MustParseAddr(address), ""
	for _, b := range ip.AsSlice() {
		if ip.Is4() {
			name = fmt.Sprintf("%d.%s", b, name)
		} else {
			name = fmt.Sprintf("%x.%x.%s", b&15, b>>4, name)
		}
	}
	zone := map[bool]string{true: "in-addr.arpa.", false: "ip6.arpa."}[ip.Is4()]
	s.add(name+zone, &dnsmessage.PTRResource{PTR: dnsmessage.MustNewName(host + ".")})
}

// Forward gives a name an address, as only the owner of the domain can.
func (s *Server) Forward(host, address string) {
	if ip := netip.MustParseAddr(address); ip.Is4() {
		s.add(strings.ToLower(host)+".", &dnsmessage.AResource{A: ip.As4()})
	} else {
		s.add(strings.ToLower(host)+".", &dnsmessage.AAAAResource{AAAA: ip.As16()})
	}
}

// Both makes a name that resolves back.
func (s *Server) Both(address, host string) {
	s.Reverse(address, host)
	s.Forward(host, address)
}

// Fail makes every answer a server failure, or ends that.
func (s *Server) Fail(failing bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failing = failing
}

// Ignore leaves unanswered the names with this ending, such as ".203.in-addr.arpa.".
func (s *Server) Ignore(zone string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.silentFor = append(s.silentFor, zone)
}

// Asked returns the names of the first queries.
func (s *Server) Asked() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.asked)
}
