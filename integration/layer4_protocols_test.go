package integration

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
	"github.com/caddyguard/caddy-guard/internal/testtool"
)

// l4RunClient runs a real client that must fail, and checks what it prints.
func l4RunClient(t *testing.T, c *ct.Caddy, command string, want ...string) {
	t.Helper()
	args := strings.Fields(c.WithPorts(command))
	ctx, cancel := context.WithTimeout(t.Context(), ct.Patience)
	defer cancel()
	client := exec.CommandContext(ctx, testtool.Find(t, args[0]), args[1:]...)
	client.Dir, client.Env = c.Dir, []string{"HOME=" + c.Dir, "PATH=" + os.Getenv("PATH")}
	output, err := client.CombinedOutput()
	for _, text := range want {
		if err == nil || !strings.Contains(string(output), text) {
			t.Errorf("%s printed %q (%v), want a failure with %q", args[0], output, err, text)
		}
	}
}

func TestLayer4DatabaseClientsPrintTheMessage(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct{ protocol, command, denied, limited string }{
		{"postgres", "psql -X -w -U ann -h 127.0.0.1 -p", "FATAL", "FATAL"},
		{"mysql", "mariadb --no-defaults -h 127.0.0.1 -P", "1130", "1040"},
		{"clickhouse", "clickhouse-client -q select -h 127.0.0.1 --port", "Code: 195", "Code: 195"},
	} {
		t.Run(tc.protocol, func(t *testing.T) {
			t.Parallel()
			backend := startL4Backend(t)
			server := func(port, directive string) string {
				return l4Route("127.0.0.1:$"+port, fmt.Sprintf("%s {\n refuse_as %s\n}%s", directive, tc.protocol, backend.proxy))
			}
			c := ct.Start(t, l4Config(l4Places+`
				ip_acl office {
					allow 10.0.0.0/8
					body "Ask for the VPN ({guard.policy})"
				}
				geo_acl markets {
					deny US
					message "Nicht verfügbar"
				}
				rate_limit logins 1/h`,
				server("PORT_LIST", "ip_acl office")+server("PORT_GEO", "geo_acl markets")+server("PORT_LIMIT", "rate_limit logins")))
			l4To(c, "PORT_LIMIT").want(t, l4Served)
			l4RunClient(t, c, tc.command+" $PORT_LIST", tc.denied, "Ask for the VPN (office)")
			l4RunClient(t, c, tc.command+" $PORT_GEO", tc.denied, "Nicht verfügbar")
			l4RunClient(t, c, tc.command+" $PORT_LIMIT", tc.limited, "Too Many Requests")
			backend.wantDials(t, 1)
		})
	}
}

// The refusal is never encrypted, so a client that insists on that does not read it.
func TestLayer4PostgresClientThatRequiresTLS(t *testing.T) {
	t.Parallel()
	backend := startL4Backend(t)
	c := ct.Start(t, l4Config("", l4Route("127.0.0.1:$PORT", "ip_acl allow 10.0.0.0/8 {\n refuse_as postgres\n}"+backend.proxy)))
	l4RunClient(t, c, "psql -X -w -U ann -h 127.0.0.1 -p $PORT sslmode=require", "server does not support SSL")
	backend.wantDials(t, 0)
}

// psql does not print the SQL state of a failed connection, but drivers act on it.
func TestLayer4PostgresStates(t *testing.T) {
	t.Parallel()
	backend := startL4Backend(t)
	c := ct.Start(t, l4Config("", l4Route("127.0.0.1:$PORT",
		"proxy_protocol\n ip_acl allow 192.0.2.1 {\n refuse_as postgres\n}\n rate_limit 1/h {\n refuse_as postgres\n}"+backend.proxy)))
	l4To(c, "PORT").sending(l4ProxyHeader(t, "192.0.2.1")).want(t, l4Served)
	const gssRequest, sslRequest, startup = "\x00\x00\x00\x08\x04\xd2\x16\x30", "\x00\x00\x00\x08\x04\xd2\x16\x2f", "\x00\x00\x00\x09\x00\x03\x00\x00\x00"
	for source, state := range map[string]string{"192.0.2.1": "C53300\x00", "192.0.2.2": "C28000\x00"} {
		conn, err := net.Dial("tcp", c.Address("PORT"))
		if err != nil {
			t.Fatal(err)
		}
		_, _ = io.WriteString(conn, l4ProxyHeader(t, source)+gssRequest+sslRequest+startup)
		answer, err := io.ReadAll(conn)
		if conn.Close(); err != nil || !strings.HasPrefix(string(answer), "NNE") || !strings.Contains(string(answer), state) {
			t.Errorf("%s: read %q, %v; want %q", source, answer, err, state)
		}
	}
}

func TestGRPCClientPrintsTheMessage(t *testing.T) {
	t.Parallel()
	c := ct.Start(t, `{
		servers {
			protocols h1 h2c
		}
	}
	:$PORT_LIST {
		ip_acl allow 10.0.0.0/8 {
			body "Büro only, 100%"
		}
	}
	:$PORT_LIMIT {
		rate_limit 1/h
		respond ok
	}`)
	c.Want(200, "http://127.0.0.1:$PORT_LIMIT/")
	for port, want := range map[string]*status.Status{
		"PORT_LIST":  status.New(codes.PermissionDenied, "Büro only, 100%"),
		"PORT_LIMIT": status.New(codes.ResourceExhausted, "Too Many Requests"),
	} {
		conn, err := grpc.NewClient("passthrough:///"+c.Address(port), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		_, unaryErr := grpc_health_v1.NewHealthClient(conn).Check(t.Context(), new(grpc_health_v1.HealthCheckRequest))
		// Flight SQL opens with a stream in both directions.
		stream, streamErr := conn.NewStream(t.Context(), &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, "/arrow.flight.protocol.FlightService/Handshake")
		if streamErr == nil {
			streamErr = stream.RecvMsg(new(grpc_health_v1.HealthCheckResponse))
		}
		for _, err := range []error{unaryErr, streamErr} {
			if got := status.Convert(err); got.Code() != want.Code() || got.Message() != want.Message() {
				t.Errorf("got %v, want %v", got, want)
			}
		}
	}
}
