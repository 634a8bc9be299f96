package integration

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"

	ct "github.com/caddyguard/caddy-guard/internal/caddytest"
	"github.com/caddyguard/caddy-guard/internal/storagetest"
)

// storedIn is a site with a monthly quota, a rolling one and a trap, in a storage.
func storedIn(storage, more string) string {
	site := ct.Site("", limitOn("month", "20/month")+limitOn("rolling", "20/30d", "persist")+limitOn("trap", "0/s", "ban 1d everywhere")+more)
	return strings.Replace(site, "guard {", "storage "+storage+"\nguard {", 1)
}

var trapped = ct.From("203.0.113.9")

func useQuotas(c *ct.Caddy, requests int) {
	for range requests {
		c.Want(200, "/month")
		c.Want(200, "/rolling")
	}
}

func wantQuotasLeft(t *testing.T, c *ct.Caddy, left int) {
	t.Helper()
	limitWantLeft(t, c, left, "/month")
	limitWantLeft(t, c, left, "/rolling")
}

func TestEveryStorageModuleKeepsEverything(t *testing.T) {
	t.Parallel()
	// The list is larger than one value may be in Redis or Consul.
	list := strings.Repeat("# "+strings.Repeat("x", 1000)+"\n", 5000) + "198.51.100.0/24\n"
	for _, module := range []storagetest.Module{storagetest.S3, storagetest.GenericS3, storagetest.GCS, storagetest.Redis, storagetest.Consul} {
		t.Run(string(module), func(t *testing.T) {
			t.Parallel()
			var downloads atomic.Int32
			publisher := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				downloads.Add(1)
				fmt.Fprint(w, list)
			}))
			defer publisher.Close()
			config := storedIn("stand_in "+string(module)+" $DIR/remote", "ip_acl deny_url "+publisher.URL)
			o := operate(t, config)
			useQuotas(o.Caddy, 8)
			o.Want(429, "/trap", trapped)
			o.override("ban", `{"target": "192.0.2.1", "for": "1h"}`)
			o.Shutdown()

			o.Start(config)
			wantQuotasLeft(t, o.Caddy, 12)
			for _, client := range []ct.Option{trapped, ct.From("192.0.2.1"), ct.From("198.51.100.1")} {
				o.Want(403, "/", client)
			}
			if downloads.Load() != 1 {
				t.Errorf("the list was downloaded %d times", downloads.Load())
			}
		})
	}
}

func TestCountsAndBansFollowTheStorageAndOutlastItsDeletion(t *testing.T) {
	t.Parallel()
	const first, second = "file_system $DIR/first", "stand_in s3 $DIR/second"
	c := ct.Start(t, storedIn(first, ""))
	useQuotas(c, 8)
	c.Want(429, "/trap", trapped)
	c.Shutdown()

	// From here on nothing is counted, so all that is saved comes from memory.
	c.Start(storedIn(first, ""))
	if err := os.Rename(c.Path("first/guard"), c.Path("deleted")); err != nil {
		t.Fatal(err)
	}
	ct.Eventually(t, "all to be saved again", func() bool {
		counts, _ := filepath.Glob(c.Path("first/guard/counts/*/*.counts"))
		bans, _ := filepath.Glob(c.Path("first/guard/bans/*.bans"))
		return len(counts) == 2 && len(bans) == 1
	})
	c.Stop()

	c.Start(storedIn(first, ""))
	c.Reload(storedIn(second, ""))
	// This storage differs from the last one only in its options.
	third := storedIn("stand_in s3 $DIR/third", "")
	c.Reload(third)
	c.Shutdown()
	c.Start(third)
	wantQuotasLeft(t, c, 12)
	c.Want(403, "/", trapped)
}

func TestTwoNodesThatShareAStorageLoseNoUsage(t *testing.T) {
	t.Parallel()
	config := storedIn("file_system "+t.TempDir(), "")
	a, b := ct.Start(t, config), ct.Start(t, config)
	useQuotas(a, 5)
	useQuotas(b, 3)
	a.Shutdown()
	useQuotas(a.Start(config), 2)
	useQuotas(b, 1)
	b.Shutdown()
	useQuotas(b.Start(config), 4)
	a.Shutdown()
	b.Shutdown()
	a.Start(config)
	b.Start(config)
	wantQuotasLeft(t, a, 5)
	wantQuotasLeft(t, b, 5)
}

func TestStorageThatHangsHoldsUpAStartAndAReloadOnce(t *testing.T) {
	t.Parallel()
	publisher := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "198.51.100.0/24") }))
	defer publisher.Close()
	more := "ip_acl deny_url " + publisher.URL + "\nip_acl /shop deny all {\naction challenge\n}\n"
	config := storedIn("stand_in consul $DIR/remote", more)
	o := operate(t, config)
	useQuotas(o.Caddy, 8)
	o.Want(429, "/trap", trapped)
	o.Shutdown()
	o.ExpectError("not being kept")
	o.ExpectError("storage")
	o.ExpectError("stopping admin server") // Caddy gives the request for a reload 10 s too
	within := func(what string, work func()) {
		t.Helper()
		// One wait is 10 s, and two would be 20.
		began := time.Now()
		work()
		if t.Logf("%s took %s", what, time.Since(began)); time.Since(began) > 18*time.Second {
			t.Errorf("%s waited more than once", what)
		}
	}

	o.WriteFile("remote.frozen", "")
	within("the start", func() { useQuotas(o.Start(config), 3) })
	o.WantMetric(2, "caddy_guard_rate_limit_unsaved")
	o.WantMetric(1, "caddy_guard_bans_unsaved")
	o.wantCondition("month", "CountsNotSaved", "did not answer")
	for n := range 5 {
		more += limitOn(fmt.Sprint("new", n), "5/month")
	}
	config = storedIn("stand_in consul $DIR/remote", more)
	within("the reload", func() { o.Reload(config) })

	if err := os.Remove(o.Path("remote.frozen")); err != nil {
		t.Fatal(err)
	}
	ct.Eventually(t, "the storage to be read", func() bool {
		return o.Metric("caddy_guard_rate_limit_unsaved")+o.Metric("caddy_guard_bans_unsaved") == 0
	})
	o.Want(403, "/", trapped)
	limitWantLeft(t, o.Caddy, 9, "/rolling")
	o.Shutdown()
	limitWantLeft(t, o.Start(config), 9, "/month")
}

// savedUsage returns the folder of a limiter's usage, and what a process has
// written there before and after the key of its only client, who made one call.
func savedUsage(t *testing.T, c *ct.Caddy, client netip.Addr) (folder string, heading, afterKey []byte) {
	files, _ := filepath.Glob(c.Path("data/caddy/guard/usage/*/*.usage"))
	if len(files) == 0 {
		t.Fatal("no usage was saved")
	}
	file, _ := os.ReadFile(files[0])
	batch, err := zstd.DecodeTo(nil, bytes.TrimPrefix(file, []byte(usageFileStart)))
	_, lengthBytes := binary.Varint(batch)
	key := client.As16()
	before, afterKey, found := bytes.Cut(batch[lengthBytes:], key[:])
	if err != nil || !found {
		t.Fatalf("the saved usage is %q: %v", batch, err)
	}
	return filepath.Dir(files[0]), before[:len(before)-1], afterKey
}

const usageFileStart = "caddy-guard usage 1\n"

// The files are as the packages persist and billing describe them, with half as many records again as keys.
func TestARestartWithAMillionKeysTakesLittleMoreMemoryThanTheyDo(t *testing.T) {
	if testing.Short() {
		t.Skip("it measures a process that reads a million keys")
	}
	t.Parallel()
	const keys, perFile = 1_000_000, 4000
	config := ct.Site("", limitOn("month", "20/month", "max_keys 1000001", "label client_ip"))
	c, pioneer := ct.Start(t, config), netip.MustParseAddr("198.51.100.1")
	c.Want(200, "/month", ct.From(pioneer.String()))
	empty := residentMiB(t, c, "VmRSS")
	c.Shutdown()
	folders, _ := filepath.Glob(c.Path("data/caddy/guard/counts/*"))
	usageFolder, heading, afterKey := savedUsage(t, c, pioneer)
	addressOf := func(n int) netip.Addr { return netip.AddrFrom4([4]byte{11, byte(n >> 16), byte(n >> 8), byte(n)}) }
	now := time.Now().UnixMicro()
	for first := 0; first < keys*3/2; first += perFile {
		var records []byte
		usage := slices.Clone(heading)
		for n := first; n < first+perFile; n++ {
			const fixedWindow, writer, spent, window = 4, 1 << 33, 7, int64(40 * 24 * time.Hour / time.Microsecond)
			key := addressOf(n % keys).As16()
			record := append(binary.BigEndian.AppendUint64(key[:], uint64(now+int64(n))), 0, fixedWindow)
			for _, number := range []int64{writer, now, spent, 0, 0, -int64(n), window, spent * int64(1+n/keys), 0, 0} {
				record = binary.AppendVarint(record, number)
			}
			records = append(binary.AppendVarint(records, int64(len(record))), record...)
			// A row follows its length, and ends with what was used.
			usage = append(append(append(usage, byte(len(key)+len(afterKey))), key[:]...), afterKey...)
			usage[len(usage)-1] = byte(spent * (1 + n/keys))
		}
		usage = zstd.EncodeTo([]byte(usageFileStart), append(binary.AppendVarint(nil, int64(len(usage))), usage...))
		if err := os.WriteFile(filepath.Join(usageFolder, fmt.Sprint(first, ".usage")), usage, 0o600); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(filepath.Join(folders[0], fmt.Sprint(first, ".counts")), zstd.EncodeTo([]byte("caddy-guard counts 2\n"), records), 0o600); err != nil {
			t.Fatal(err)
		}
	}

	began := time.Now()
	c.Start(config)
	ct.Eventually(t, "every key", func() bool { return c.Metric("caddy_guard_rate_limit_keys") == keys+1 })
	ct.Eventually(t, "every key's usage", func() bool {
		page := c.Admin("/guard/usage?policy=month&limit=1").Body
		return strings.Contains(page, fmt.Sprintf(`"total":%d,`, keys+1)) && strings.Contains(page, `"used":14,`)
	})
	took, peak := time.Since(began), residentMiB(t, c, "VmHWM")
	limitWantLeft(t, c, 6, "/month", ct.From(addressOf(0).String()))
	limitWantLeft(t, c, 13, "/month", ct.From(addressOf(keys-1).String()))
	c.Admin("/debug/pprof/heap?gc=1")
	steady := empty + int(c.Metric("go_memstats_heap_alloc_bytes"))>>20
	if t.Logf("the start and a listing took %s and %d MiB at most, and %d MiB are in use after it", took, peak, steady); peak > steady+150 {
		t.Error("that is over 150 MiB more")
	}
}
