package integration

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"sync"
	"testing"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
)

func TestLayer4ListenerWrapper(t *testing.T) {
	t.Parallel()
	backend := startL4Backend(t)
	c := ct.Start(t, `{
		guard {
			ip_acl balancers {
				allow 127.0.0.1
				source peer
			}
			`+l4Places+`
		}
		servers 127.0.0.1:$PORT {
			listener_wrappers {
				layer4 {
					route {
						geo_acl allow US
						rate_limit {
							concurrent 1
						}
						subroute {
							@ssh {
								ssh
								ip_acl allow 127.0.0.3
							}
							route @ssh {`+backend.proxy+`
							}
						}
					}
				}
			}
		}
		servers 127.0.0.1:$PORT_PROXIED {
			listener_wrappers {
				proxy_protocol {
					allow 127.0.0.0/8
				}
				layer4 {
					route {
						ip_acl balancers
						rate_limit 1/h
					}
				}
			}
		}
	}
	:$PORT {
		respond ok
	}
	:$PORT_PROXIED {
		respond ok
	}`)
	l4To(c, "PORT").from("127.0.0.2").want(t, l4Reset)
	l4Finish(t, l4To(c, "PORT").from("127.0.0.3").sending("SSH-2.0-x").hold(t), "", "SSH-2.0-x")

	// The slot is held while the HTTP server has the connection.
	keepAlive := new(http.Transport)
	c.WantEach([]int{200}, "/", ct.Using(keepAlive))
	l4To(c, "PORT").want(t, l4Reset)
	c.WantEach([]int{200, 200}, "/", ct.Using(keepAlive))
	keepAlive.CloseIdleConnections()
	l4AwaitNoneInFlight(t, c)
	c.Want(200, "/")

	claiming := func(peer, source string) (ct.Response, error) {
		return c.Try("http://127.0.0.1:$PORT_PROXIED/", ct.Using(&http.Transport{DisableKeepAlives: true,
			DialContext: func(_ context.Context, network, address string) (net.Conn, error) {
				conn, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(peer)}}).Dial(network, address)
				if err == nil {
					_, err = io.WriteString(conn, l4ProxyHeader(t, source))
				}
				return conn, err
			}}))
	}
	for _, step := range []struct {
		peer, source string
		status       int
	}{{"127.0.0.1", "192.0.2.1", 200}, {"127.0.0.1", "192.0.2.1", 0}, {"127.0.0.1", "192.0.2.2", 200}, {"127.0.0.2", "127.0.0.1", 0}} {
		if response, err := claiming(step.peer, step.source); response.Status != step.status {
			t.Errorf("%+v: status %d, %v", step, response.Status, err)
		}
	}
	c.WantDecisions(1, c.WithPorts("policy=layer4/127.0.0.1:$PORT_PROXIED:rate_limit:per-h"), "result=blocked")
}

// caddy-l4 alone mixes up the requests of connections that it has read ahead on.
func TestLayer4ListenerWrapperKeepsReadAheadBytesApart(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, `{
		servers {
			listener_wrappers {
				layer4 {
					route {
						rate_limit 1/h {
							key sni
							missing_key exempt
						}
					}
				}
			}
		}
	}
	:$PORT {
		respond {path}
	}`)
	var clients sync.WaitGroup
	for client := range 20 {
		clients.Go(func() {
			for request := range 40 {
				path := fmt.Sprintf("/%02d/%02d", client, request)
				if response, err := c.Try(path, ct.Via("127.0.0.1")); response.Body != path {
					t.Errorf("%s was answered with %q, %v", path, response.Body, err)
				}
			}
		})
	}
	clients.Wait()
}

func TestLayer4ListenerWrapperReadsTheServerNameOnEitherSideOfTLS(t *testing.T) {
	t.Parallel()
	const limiter = "layer4 {\n route {\n rate_limit 1/h {\n key sni\n}\n}\n}\n"
	c := ct.Start(t, "{\n servers 127.0.0.1:$PORT_BEFORE {\n listener_wrappers {\n"+limiter+"tls\n}\n}\n"+
		"servers 127.0.0.1:$PORT_AFTER {\n listener_wrappers {\n"+limiter+"}\n}\n}\n"+
		"*.app.localhost:$PORT_BEFORE, *.app.localhost:$PORT_AFTER, *.app.localhost:$PORT {\n respond ok\n}")
	served := func(port, name string) bool {
		config := &tls.Config{ServerName: name, InsecureSkipVerify: true}
		response, _ := c.Try("https://127.0.0.1:$"+port+"/", ct.Header("Host", name), ct.Using(&http.Transport{TLSClientConfig: config}))
		return response.Body == "ok"
	}
	ct.Eventually(t, "the certificate", func() bool { return served("PORT", "a.app.localhost") })
	for _, port := range []string{"PORT_BEFORE", "PORT_AFTER"} {
		got := []bool{served(port, "a.app.localhost"), served(port, "a.app.localhost"), served(port, "b.app.localhost")}
		if !slices.Equal(got, []bool{true, false, true}) {
			t.Errorf("%s: served %v", port, got)
		}
	}
}
