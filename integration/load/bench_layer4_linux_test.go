package load

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"testing"
	"time"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
	"github.com/caddyguard/caddy-guard/internal/testtool"
)

// layer4Sites have each kind of traffic with and without gates. The routes by name pass TLS through.
const layer4Sites = `{
	guard {` + sharedPolicies + `
		rate_limit connections 100000/m {
			concurrent 1000
		}
		rate_limit names 1000000/m {
			key sni
			concurrent 1000
		}
		rate_limit datagrams 1000000/s {
			unit datagrams
		}
	}
	layer4 {
		127.0.0.1:$PORT_TCP {
			route {
				proxy %[1]s
			}
		}
		127.0.0.1:$PORT_VARS {
			route {
				vars
				vars
				vars
				proxy %[1]s
			}
		}
		127.0.0.1:$PORT_SPENT {
			route {
				ip_acl blocklist
				geo_acl markets
				rate_limit connections
				proxy %[1]s
			}
		}
		127.0.0.1:$PORT_TLS {
			@named tls sni *.example.com
			route @named {
				proxy %[1]s
			}
		}
		127.0.0.1:$PORT_TLS_GATED {
			@named tls sni *.example.com
			route @named {
				ip_acl blocklist
				geo_acl markets
				rate_limit names
				proxy %[1]s
			}
		}
		udp/127.0.0.1:$PORT_UDP {
			route {
				proxy udp/%[2]s
			}
		}
		udp/127.0.0.1:$PORT_UDP_GATED {
			route {
				ip_acl blocklist
				geo_acl markets
				rate_limit datagrams
				proxy udp/%[2]s
			}
		}
	}
}`

// nginxStream has no rates, so its limit is on open connections alone.
const nginxStream = `
load_module /usr/lib/nginx/modules/ngx_stream_module.so;
daemon off;
master_process off;
pid nginx.pid;
events {}
stream {
	geo $listed {
		default 0;
		include blocklist.conf;
	}
	geo $country {
		include countries.conf;
	}
	map $listed$country $tcp {
		default %[1]s;
		1 "";
		0` + deniedCountry + ` "";
	}
	map $listed$country $udp {
		default %[2]s;
		1 "";
		0` + deniedCountry + ` "";
	}
	limit_conn_zone $binary_remote_addr zone=connections:8m;
	limit_conn_zone $ssl_preread_server_name zone=names:8m;
	server { listen 127.0.0.1:$PORT_TCP; proxy_pass %[1]s; }
	server { listen 127.0.0.1:$PORT_SPENT; limit_conn connections 1000; proxy_pass $tcp; }
	server { listen 127.0.0.1:$PORT_TLS; ssl_preread on; proxy_pass %[1]s; }
	server { listen 127.0.0.1:$PORT_TLS_GATED; ssl_preread on; limit_conn names 1000; proxy_pass $tcp; }
	server { listen 127.0.0.1:$PORT_UDP udp; proxy_pass %[2]s; }
	server { listen 127.0.0.1:$PORT_UDP_GATED udp; limit_conn connections 1000; proxy_pass $udp; }
}
`

// startEchoes returns the addresses of a TCP and a UDP server that send back what they get.
func startEchoes(b *testing.B) (tcp, udp string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(b, err)
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	must(b, err)
	b.Cleanup(func() {
		listener.Close()
		socket.Close()
	})
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				_, _ = io.Copy(conn, conn) // the client checks what came back
			}()
		}
	}()
	go func() {
		datagram := make([]byte, 2048)
		for n, from, err := socket.ReadFrom(datagram); err == nil; n, from, err = socket.ReadFrom(datagram) {
			_, _ = socket.WriteTo(datagram[:n], from)
		}
	}()
	return listener.Addr().String(), socket.LocalAddr().String()
}

func clientHello(b *testing.B, name string) []byte {
	client, server := net.Pipe()
	defer server.Close()
	go func() { _ = tls.Client(client, &tls.Config{ServerName: name}).Handshake() }()
	hello := make([]byte, 4096)
	n, err := server.Read(hello)
	must(b, err)
	return hello[:n]
}

func echo(b *testing.B, conn net.Conn, message []byte, times int) {
	back := make([]byte, len(message))
	for range times {
		_, err := conn.Write(message)
		must(b, err)
		_, err = io.ReadFull(conn, back)
		must(b, err)
	}
}

// connecting opens connections from 127.0.0.x, and has the message echoed on each.
func connecting(address string, connections int, message []byte, times int) func(*testing.B) int {
	return func(b *testing.B) int {
		for i := range connections {
			conn, err := dialFrom(fmt.Sprintf("127.0.0.%d", 2+i%250), address)
			must(b, err)
			echo(b, conn, message, times)
			conn.Close()
		}
		return connections * times
	}
}

func sendingDatagrams(b *testing.B, address string) func(*testing.B) int {
	conn, err := net.Dial("udp", address)
	must(b, err)
	b.Cleanup(func() { conn.Close() })
	return func(b *testing.B) int {
		const datagrams = 500
		must(b, conn.SetDeadline(time.Now().Add(ct.Patience)))
		echo(b, conn, make([]byte, 100), datagrams)
		return datagrams
	}
}

// BenchmarkLayer4 reports a proxy's CPU time with and without a list, a location and a limit.
func BenchmarkLayer4(b *testing.B) {
	w := benchWorld(b)
	tcp, udp := startEchoes(b)
	files := ct.New(b)
	files.WriteFile("nginx.conf", files.WithPorts(fmt.Sprintf(nginxStream, tcp, udp))).
		WriteFile("blocklist.conf", formatEach("%s 1;\n", w.blocklist)).WriteFile("countries.conf", w.formatCountries("%s %s;\n"))
	servers := []*server{
		startCaddy(b, w, fmt.Sprintf(layer4Sites, tcp, udp)),
		startProgram(b, files, testtool.Find(b, "nginx", "/usr/sbin/nginx"), "-p", files.Dir, "-c", "nginx.conf", "-e", "stderr"),
	}
	hello := clientHello(b, "tenant.example.com")
	var cases []workCase
	for i, s := range servers {
		add := func(name, work, plain, gated string, do func(address string) func(*testing.B) int) {
			name = []string{"caddy/", "nginx/"}[i] + name
			cases = append(cases,
				workCase{comparison{name + "-plain", "", work + ", no policy"}, s.pid, do(s.Address(plain))},
				workCase{comparison{name, name + "-plain", work}, s.pid, do(s.Address(gated))})
		}
		add("tcp", "A TCP connection", "PORT_TCP", "PORT_SPENT", func(at string) func(*testing.B) int { return connecting(at, 100, []byte("hello"), 1) })
		add("bytes", "64 KiB each way", "PORT_TCP", "PORT_SPENT", func(at string) func(*testing.B) int { return connecting(at, 1, make([]byte, 64<<10), 200) })
		add("tls", "TLS by name", "PORT_TLS", "PORT_TLS_GATED", func(at string) func(*testing.B) int { return connecting(at, 100, hello, 1) })
		add("udp", "A datagram and its answer", "PORT_UDP", "PORT_UDP_GATED", func(at string) func(*testing.B) int { return sendingDatagrams(b, at) })
	}
	// These two show how much of a difference is noise, and how much is caddy-l4's own.
	control := func(name, work, port string) workCase {
		return workCase{comparison{name, "caddy/tcp-plain", work}, servers[0].pid, connecting(servers[0].Address(port), 100, []byte("hello"), 1)}
	}
	cases = append(cases, control("caddy/tcp-again", "The baseline once more", "PORT_TCP"), control("caddy/tcp-vars", "Three handlers that do nothing", "PORT_VARS"))
	compare(b, "unit of work", 20, cases)
}
