package integration

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
	"github.com/caddyguard/caddy-guard/internal/netnstest"
)

func TestNFTables(t *testing.T) {
	t.Parallel()
	if !netnstest.Enter(t) {
		return
	}
	nft := func(command string) string { return netnstest.Run(t, "nft", strings.Fields(command)...) }
	netnstest.Run(t, "ip", "address", "add", "2001:db8::7/128", "dev", "lo", "nodad")
	nft("add table inet theirs")
	crowdSec := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"new": [{"id": 1, "scope": "Ip", "type": "ban", "value": "203.0.113.50", "duration": "1h"},
			{"id": 2, "scope": "Ip", "type": "captcha", "value": "203.0.113.51", "duration": "1h"}]}`)
	}))
	defer crowdSec.Close()
	config := `{
	guard {
		nftables
		crowdsec ` + crowdSec.URL + ` key
		ip_acl office {
			allow 198.51.100.9
		}
		never_ban office
		ip_acl anyone allow all
		rate_limit trap 0/s {
			ban 1h everywhere
			exempt 198.51.100.10
		}
	}
	servers {
		trusted_proxies static 198.51.100.200/32
	}
	layer4 {
		127.0.0.1:$PORT_SSH udp/127.0.0.1:$PORT_UDP {
			route {
				ip_acl anyone
				echo
			}
		}
	}
}
:$PORT {
	bind 0.0.0.0
	rate_limit /.env trap
	respond ok
}
https://localhost:$PORT_TLS {
	respond ok
}
`
	o := operator{ct.New(t), t}
	if _, stderr, err := o.Run("validate", "--config", o.WriteConfig(config)); err != nil || nft("list tables") != "table inet theirs\n" {
		t.Fatalf("validate leaves %s: %v\n%s", nft("list tables"), err, stderr)
	}
	o.Start(config)
	site, ssh := o.Address("PORT"), o.Address("PORT_SSH")
	const scanner, bystander, visitor = "203.0.113.7", "203.0.113.8", "203.0.113.9"
	echoes := func(peer string) bool {
		conn, err := (&net.Dialer{LocalAddr: &net.UDPAddr{IP: net.ParseIP(peer)}}).Dial("udp", o.Address("PORT_UDP"))
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		_ = conn.SetDeadline(time.Now().Add(200 * time.Millisecond))
		_, _ = conn.Write([]byte("ping"))
		_, err = conn.Read(make([]byte, 4))
		return err == nil
	}

	o.Want(429, "/.env", ct.Via(visitor), ct.Header("Sec-Fetch-Site", "cross-site"), ct.Header("Sec-Fetch-Mode", "no-cors"), ct.Header("Sec-Fetch-Dest", "image"))
	o.Want(429, "/.env", ct.Via(scanner))
	ct.AwaitReach(t, false, scanner, site)
	ct.AwaitReach(t, false, scanner, ssh)
	ct.AwaitReach(t, false, "203.0.113.50", site)
	o.run("explain "+scanner, "nftables drops the packets of "+scanner)
	o.run("status", "nft list table inet caddy_guard", "office ip_acl enforce - - Enforcing")
	for _, address := range []string{o.Address("ADMIN"), crowdSec.Listener.Addr().String()} {
		ct.AwaitReach(t, true, scanner, address)
	}
	sameNumber, err := net.Listen("tcp", fmt.Sprint("127.0.0.2:", o.Port("PORT_SSH")))
	if err != nil {
		t.Fatal(err)
	}
	defer sameNumber.Close()
	ct.AwaitReach(t, true, scanner, sameNumber.Addr().String())
	ct.Eventually(t, "a bystander's datagram", func() bool { return echoes(bystander) })
	dropped := nft("list chain inet caddy_guard bans")
	if echoes(scanner) || nft("list chain inet caddy_guard bans") == dropped {
		t.Error("the kernel has not dropped a datagram")
	}
	sockets := nft("list chain inet caddy_guard input")
	if !strings.Contains(sockets, fmt.Sprint("udp dport ", o.Port("PORT_TLS"))) || strings.Contains(sockets, fmt.Sprint("udp dport ", o.Port("PORT"))) {
		t.Errorf("HTTP/3 is on the TLS port alone, but the rules are:\n%s", sockets)
	}

	o.override("ban", `{"target": "127.0.0.9", "for": "1h"}`)
	o.override("ban", `{"target": "2001:db8::/64", "for": "1h"}`)
	network := o.override("ban", `{"target": "198.51.100.0/24", "for": "1h"}`)
	ct.AwaitReach(t, false, "198.51.100.8", site)
	ct.AwaitReach(t, false, "2001:db8::7", fmt.Sprint("[::1]:", o.Port("PORT")))
	for _, spared := range []string{bystander, visitor, "203.0.113.51", "127.0.0.9", "198.51.100.9", "198.51.100.10", "198.51.100.200"} {
		ct.AwaitReach(t, true, spared, site)
	}
	o.remove(network.ID)
	ct.AwaitReach(t, true, "198.51.100.8", site)
	exemption := o.override("exempt", `{"target": "`+scanner+`", "for": "1h"}`)
	ct.AwaitReach(t, true, scanner, site)
	o.remove(exemption.ID)
	ct.AwaitReach(t, false, scanner, site)

	handle, _, _ := strings.Cut(nft("--handle list table inet caddy_guard"), "\n")
	o.Reload(config + ":$PORT_OTHER {\nrespond other\n}\n")
	ct.AwaitReach(t, false, scanner, o.Address("PORT_OTHER"))
	if !strings.HasPrefix(nft("--handle list table inet caddy_guard"), handle+"\n") {
		t.Error("a reload has replaced the table")
	}

	other := operate(t, "{\nguard {\nnftables\n}\n}\n:$PORT {\nrespond ok\n}")
	other.override("ban", `{"target": "`+bystander+`", "for": "1h"}`)
	ct.AwaitReach(t, false, bystander, other.Address("PORT"))
	ct.AwaitReach(t, true, bystander, site)
	ct.AwaitReach(t, true, scanner, other.Address("PORT"))
	other.Exit()
	if tables := nft("list tables"); tables != "table inet theirs\ntable inet caddy_guard\n" {
		t.Errorf("after the second Caddy has stopped, there are:\n%s", tables)
	}

	nft("flush ruleset")
	ct.AwaitReach(t, false, scanner, site)
	o.WantMetric(1, "caddy_guard_nftables_up")
	ct.Eventually(t, "the ban to be saved", func() bool { saved, _ := os.ReadDir(o.Path("data/caddy/guard/bans")); return len(saved) > 0 })
	o.Stop()
	o.Start(config)
	o.run("reset " + scanner)
	ct.AwaitReach(t, true, scanner, site)
	ct.AwaitReach(t, false, "203.0.113.50", site)
	o.Reload(strings.Replace(config, "nftables", "", 1))
	if tables := nft("list tables"); tables != "" {
		t.Errorf("without the option, there are:\n%s", tables)
	}
}

func TestNFTablesSaysWhatToGrant(t *testing.T) {
	t.Parallel()
	if !netnstest.Enter(t) {
		return
	}
	c := ct.New(t)
	config := c.WriteConfig(ct.Site("nftables", "respond ok"))
	for command, text := range map[string]string{"run": "AmbientCapabilities=CAP_NET_ADMIN", "validate": "Valid configuration"} {
		process := c.Command(command, "--config", config)
		process.SysProcAttr = netnstest.Unprivileged()
		output, err := process.CombinedOutput()
		if process.ProcessState == nil {
			t.Skipf("no user namespace can be made here: %v", err)
		}
		if !strings.Contains(string(output), text) || (err == nil) != (command == "validate") {
			t.Errorf("caddy %s: %v\n%s", command, err, output)
		}
	}
}
