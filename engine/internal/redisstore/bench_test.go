package redisstore

import (
	"context"
	"fmt"
	"runtime"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/caddyguard/caddy-guard/engine/internal/calendar"
	"github.com/caddyguard/caddy-guard/engine/internal/limit"
	"github.com/caddyguard/caddy-guard/internal/redistest"
)

const benchKeys = 100_000

// bareScript is the least that a limiter can ask of the server: a fixed window.
const bareScript = `local n = redis.call('INCR', KEYS[1])
if n == 1 then redis.call('PEXPIRE', KEYS[1], ARGV[1]) end
return n`

// BenchmarkStoreDecision compares an allowed decision, by 64 callers and by
// one, with a bare script through the same client library on the same server.
// The bare script does less for a key that is stored already, so such keys are apart.
func BenchmarkStoreDecision(b *testing.B) {
	server := redistest.Start(b, redistest.Options{})
	n := connect(b, Options{URL: server.URL()})
	client, err := valkey.NewClient(valkey.ClientOption{InitAddress: []string{server.Addr}, DisableCache: true, PipelineMultiplex: -1})
	if err != nil {
		b.Fatal(err)
	}
	defer client.Close()
	sha := server.Text("SCRIPT", "LOAD", bareScript)
	berlin, err := calendar.In("Europe/Berlin")
	if err != nil {
		b.Fatal(err)
	}

	for _, shape := range []struct {
		algorithm string
		traffic   traffic
	}{
		{"paced", manyNew}, {"paced", manyReturning}, {"window", manyNew}, {"window", manyReturning},
		{"token", manyNew}, {"token", manyReturning}, {"log", manyNew}, {"log", manyReturning},
		{"calendar", manyNew}, {"calendar", manyReturning},
		{"paced", oneNew}, {"paced", oneReturning}, {"window", oneNew}, {"window", oneReturning},
		{"token", oneNew}, {"token", oneReturning}, {"log", oneNew}, {"log", oneReturning},
		{"calendar", oneNew}, {"calendar", oneReturning},
	} {
		name := fmt.Sprintf("algorithm=%s/callers=%d/keys=%s", shape.algorithm, shape.traffic.callers, shape.traffic.keys)
		b.Run(name+"/impl=bare", shape.traffic.benchmark(server, func(key uint64) bool {
			command := client.B().Evalsha().Sha1(sha).Numkeys(1).Key("bare:" + strconv.FormatUint(key, 10)).Arg("3600000").Build()
			return client.Do(context.Background(), command).Error() == nil
		}))
		l, quota := n.limiter("bench", algorithms[shape.algorithm]), limit.Quota{Events: 600, Window: time.Hour}
		if shape.algorithm == "calendar" {
			// A quota on a calendar always keeps copies.
			l.Buckets, l.Copies, l.Calendar, quota.Window = limit.NewBuckets(limit.FixedWindow, 10*benchKeys), true, berlin, calendar.Month
		}
		b.Run(name+"/impl=guard", shape.traffic.benchmark(server, func(key uint64) bool {
			group := [1]limit.Charge{{Limiter: l, Key: limit.Key{Lo: key}, Quota: quota, Cost: 1}}
			return limit.Take(0, group[:])
		}))
	}
}

// traffic is how many callers ask at once, and whether their keys are new or returning.
type traffic struct {
	callers int
	keys    string
}

var (
	manyNew, manyReturning = traffic{64, "new"}, traffic{64, "returning"}
	oneNew, oneReturning   = traffic{1, "new"}, traffic{1, "returning"}
)

// benchmark stores the returning keys once, however often it is run to find b.N.
func (t traffic) benchmark(server *redistest.Server, decide func(key uint64) bool) func(*testing.B) {
	var sent atomic.Uint64
	if t.keys == "new" {
		return func(b *testing.B) {
			server.Do("FLUSHALL")
			measure(b, server, t.callers, func() bool { return decide(sent.Add(1)) })
		}
	}
	next := func() bool { return decide(sent.Add(1) % benchKeys) }
	return func(b *testing.B) {
		if sent.Load() == 0 {
			server.Do("FLUSHALL")
		}
		inParallel(manyReturning.callers, func(int) {
			for sent.Load() < benchKeys {
				if !next() {
					b.Error("a key was not stored")
				}
			}
		})
		measure(b, server, t.callers, next)
	}
}

// measure also reports the server's own time, which is what bounds a fleet.
func measure(b *testing.B, server *redistest.Server, callers int, decide func() bool) {
	serverSeconds := func() float64 {
		user, _ := strconv.ParseFloat(server.Info("used_cpu_user"), 64)
		system, _ := strconv.ParseFloat(server.Info("used_cpu_sys"), 64)
		return user + system
	}
	before := serverSeconds()
	once := func() {
		if !decide() {
			b.Error("a decision failed")
		}
	}
	b.ReportAllocs()
	b.ResetTimer()
	if callers == 1 {
		for range b.N {
			once()
		}
	} else {
		b.SetParallelism(max(callers/runtime.GOMAXPROCS(0), 1))
		b.RunParallel(func(pb *testing.PB) {
			for pb.Next() {
				once()
			}
		})
	}
	b.StopTimer()
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "decisions/s")
	b.ReportMetric((serverSeconds()-before)*1e9/float64(b.N), "server-ns/op")
}

// BenchmarkStoreMemory reports the server's bytes per key, tables included.
func BenchmarkStoreMemory(b *testing.B) {
	for _, shape := range []struct {
		name, algorithm string
		keys, events    int
		slots           int64
	}{
		{"window", "window", benchKeys, 1, 0},
		{"token", "token", benchKeys, 1, 0},
		{"log-1-event", "log", benchKeys, 1, 0},
		{"log-100-events", "log", benchKeys / 100, 100, 0},
		{"slot", "window", benchKeys / 10, 1, 1},
	} {
		b.Run("state="+shape.name, func(b *testing.B) {
			server := redistest.Start(b, redistest.Options{})
			n := connect(b, Options{URL: server.URL()})
			charge := limit.Charge{Limiter: n.limiter("bench", algorithms[shape.algorithm]), Cost: 1}
			if charge.Limiter.Concurrent = shape.slots; shape.slots == 0 {
				charge.Quota = limit.Quota{Events: 100, Window: 24 * time.Hour}
			}
			used := func() float64 {
				bytes, _ := strconv.ParseFloat(server.Info("used_memory"), 64)
				return bytes
			}
			// The server sets up its statistics on a command's first use.
			takeAt(0, charge)
			used()
			for b.Loop() {
				server.Do("FLUSHALL")
				before := used()
				inParallel(50, func(caller int) {
					for i := caller; i < shape.keys*shape.events; i += 50 {
						c := charge
						if c.Key.Hi = 1 + uint64(i%shape.keys); takeAt(0, c).Verdict != limit.Within {
							b.Error("a decision failed")
						}
					}
				})
				b.ReportMetric((used()-before)/float64(shape.keys), "store-B/key")
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}
