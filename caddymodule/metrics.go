package caddymodule

import (
	"errors"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/prometheus/client_golang/prometheus"
)

// described lists every metric, for [collector.Describe].
var described []*prometheus.Desc

type metric struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
}

func newMetric(kind prometheus.ValueType, name, help string, labels ...string) metric {
	desc := prometheus.NewDesc(name, help, labels, nil)
	described = append(described, desc)
	return metric{desc, kind}
}

var (
	decisionsTotal = newMetric(prometheus.CounterValue, "caddy_guard_decisions_total",
		"Decisions made by each policy.", "kind", "policy", "plane", "scope", "result")
	limiterKeys = newMetric(prometheus.GaugeValue, "caddy_guard_rate_limit_keys",
		"Keys that a limiter holds in this process's memory.", "policy")
	limiterInFlight = newMetric(prometheus.GaugeValue, "caddy_guard_rate_limit_in_flight",
		"Events that hold a concurrency slot in this process.", "policy")
	limiterFull = newMetric(prometheus.GaugeValue, "caddy_guard_rate_limit_table_full",
		"1 if a limiter's table or store has lacked room in the last minute.", "policy")
	bansRunning = newMetric(prometheus.GaugeValue, "caddy_guard_bans_running",
		"Bans of each limiter that are running, wherever they were earned.", "policy", "mode")
	bansTotal = newMetric(prometheus.CounterValue, "caddy_guard_bans_total",
		"Bans that were earned in this process.", "policy", "mode")
	banRecords = newMetric(prometheus.GaugeValue, "caddy_guard_ban_records",
		"Running bans and remembered offences in the table.")
	bansDisplaced = newMetric(prometheus.CounterValue, "caddy_guard_bans_displaced_total",
		"Running bans that were dropped because the table was full.")
	banProblems = newMetric(prometheus.GaugeValue, "caddy_guard_ban_problems",
		"Problems with holding, saving, sharing or telling of bans.")
	bansUnsaved = newMetric(prometheus.GaugeValue, "caddy_guard_bans_unsaved",
		"1 while bans cannot be saved or read.")
	nftablesUp = newMetric(prometheus.GaugeValue, "caddy_guard_nftables_up",
		"1 while the kernel takes the bans.")
	crowdSecUp = newMetric(prometheus.GaugeValue, "caddy_guard_crowdsec_up",
		"1 while CrowdSec's local API answers.")
	crowdSecDecisions = newMetric(prometheus.GaugeValue, "caddy_guard_crowdsec_decisions",
		"Decisions of CrowdSec that are running.", "type")
	limiterUnsaved = newMetric(prometheus.GaugeValue, "caddy_guard_rate_limit_unsaved",
		"1 while counts that should survive a restart cannot be saved or read.", "policy")
	limiterCost = newMetric(prometheus.CounterValue, "caddy_guard_rate_limit_cost_total",
		"What a limiter has charged for answers: as they reported, or else the estimate.", "policy", "basis")
	limiterWaiting = newMetric(prometheus.GaugeValue, "caddy_guard_rate_limit_waiting",
		"Requests that wait for their turn in this process.", "policy")
	limiterWaits = newMetric(prometheus.CounterValue, "caddy_guard_rate_limit_waits_total",
		"Requests that have waited, by how it ended.", "policy", "result")
	limiterWaited = newMetric(prometheus.CounterValue, "caddy_guard_rate_limit_wait_seconds_total",
		"The time that those requests waited.", "policy")
	shedding = newMetric(prometheus.GaugeValue, "caddy_guard_load_shed_shedding",
		"1 while the upstream is overloaded.", "policy")
	shedCapacity = newMetric(prometheus.GaugeValue, "caddy_guard_load_shed_capacity",
		"The requests that the upstream was last found to bear at once. 0 before the first overload.", "policy")
	shedInFlight = newMetric(prometheus.GaugeValue, "caddy_guard_load_shed_in_flight",
		"Requests that have a place, and no first byte yet.", "policy")
	shedWaiting = newMetric(prometheus.GaugeValue, "caddy_guard_load_shed_waiting",
		"Requests that wait for a place.", "policy")
	shedShare = newMetric(prometheus.GaugeValue, "caddy_guard_load_shed_share",
		"The part of an overloaded upstream's time that each kind of client has.", "policy", "clients")
	lookupsTotal = newMetric(prometheus.CounterValue, "caddy_guard_geo_lookups_total",
		"Lookups made in each locator.", "locator", "result")
	sourceReloads = newMetric(prometheus.CounterValue, "caddy_guard_source_reloads_total",
		"Replacements of a file, and fetches of a URL or DNS name, while serving.", "source", "result")
	sourceEntries = newMetric(prometheus.GaugeValue, "caddy_guard_source_entries",
		"Entries in the data that is serving.", "source")
	sourceTimestamp = newMetric(prometheus.GaugeValue, "caddy_guard_source_timestamp_seconds",
		"A database's build time, or else when a file was modified or a URL last confirmed. 0 without data.", "source")
	sourceStale = newMetric(prometheus.GaugeValue, "caddy_guard_source_stale",
		"1 while the data is older than its max_age.", "source")
	sourceHeld = newMetric(prometheus.GaugeValue, "caddy_guard_source_held",
		"1 while an answer that looks wrong is held, and the last good data serves.", "source")
	storeUp = newMetric(prometheus.GaugeValue, "caddy_guard_store_up",
		"1 while the store answers.", "store")
	secretStored = newMetric(prometheus.GaugeValue, "caddy_guard_challenge_secret_stored",
		"0 while a generated challenge secret cannot be kept in Caddy's storage.")
	abuseRequests = newMetric(prometheus.CounterValue, "caddy_http_abuse_requests_total",
		"Requests judged by each abuse_defense.", "policy", "result", "reason")
	zoneRequests = newMetric(prometheus.CounterValue, "caddy_rate_limit_requests_total",
		"Requests judged by each zone.", "zone", "key")
	zoneDeclined = newMetric(prometheus.CounterValue, "caddy_rate_limit_declined_requests_total",
		"Requests refused by each zone.", "zone", "key")
)

// RegisterMetrics adds the guard metrics to a config's registry, once.
func RegisterMetrics(ctx caddy.Context) error {
	err := ctx.GetMetricsRegistry().Register(collector{})
	if _, again := errors.AsType[prometheus.AlreadyRegisteredError](err); again {
		return nil
	}
	return err
}

// collector reads the running config at each scrape, whichever config's
// registry it is in.
type collector struct{}

func (collector) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range described {
		out <- desc
	}
}

func (collector) Collect(out chan<- prometheus.Metric) {
	app := ActiveApp()
	if app == nil {
		return
	}
	send := func(m metric, value float64, labels ...string) {
		for i, label := range labels {
			labels[i] = strings.ToValidUTF8(label, "?") // a file's path can be any bytes
		}
		out <- prometheus.MustNewConstMetric(m.desc, m.kind, value, labels...)
	}
	m := app.engine.Metrics(time.Now())
	for _, c := range m.Decisions {
		send(decisionsTotal, float64(c.Count), string(c.Kind), c.Policy, c.Plane.String(), c.Scope.String(), c.Result.String())
	}
	for _, c := range m.Abuse {
		send(abuseRequests, float64(c.Count), c.Policy, c.Result.String(), c.Reason.String())
	}
	for _, z := range m.Zones {
		send(zoneRequests, float64(z.Requests), z.Zone, "")
		send(zoneDeclined, float64(z.Declined), z.Zone, "")
	}
	for _, l := range m.Limiters {
		send(limiterKeys, float64(l.Used), l.Policy)
		send(limiterInFlight, float64(l.InFlight), l.Policy)
		send(limiterUnsaved, oneIf(l.Unsaved), l.Policy)
		if c := l.Costs; c != nil {
			send(limiterCost, float64(c.Reported), l.Policy, "reported")
			send(limiterCost, float64(c.Estimated), l.Policy, "estimate")
		}
		if w := l.Wait; w != nil {
			send(limiterWaiting, float64(l.Waiting), l.Policy)
			send(limiterWaits, float64(w.Served), l.Policy, "served")
			send(limiterWaits, float64(w.Refused), l.Policy, "refused")
			send(limiterWaits, float64(w.Left), l.Policy, "left")
			send(limiterWaited, w.Waited.Seconds(), l.Policy)
		}
		send(limiterFull, oneIf(l.Full), l.Policy)
	}
	for _, l := range m.Loads {
		send(shedding, oneIf(l.Shedding), l.Policy)
		send(shedCapacity, float64(l.Capacity), l.Policy)
		send(shedInFlight, float64(l.InFlight), l.Policy)
		send(shedWaiting, float64(l.Waiting), l.Policy)
		send(shedShare, l.Shares.Regular, l.Policy, "regular")
		send(shedShare, l.Shares.Returning, l.Policy, "returning")
		send(shedShare, l.Shares.New, l.Policy, "new")
	}
	for _, b := range m.Bans {
		send(bansRunning, float64(b.Running), b.Policy, string(b.Mode))
		send(bansTotal, float64(b.Made), b.Policy, string(b.Mode))
	}
	if t := m.BanTable; t != nil {
		send(banRecords, float64(t.Records))
		send(bansDisplaced, float64(t.Displaced))
		send(banProblems, float64(t.Problems))
		send(bansUnsaved, oneIf(t.Unsaved))
	}
	if m.NFTables != nil {
		send(nftablesUp, oneIf(m.NFTables.Up))
	}
	if c := m.CrowdSec; c != nil {
		var ignored int
		for _, count := range c.Ignored {
			ignored += count
		}
		send(crowdSecUp, oneIf(c.Up))
		send(crowdSecDecisions, float64(c.Bans), "ban")
		send(crowdSecDecisions, float64(c.Captchas), "captcha")
		send(crowdSecDecisions, float64(ignored), "ignored")
	}
	for _, l := range m.Lookups {
		send(lookupsTotal, float64(l.Found), l.Locator, "found")
		send(lookupsTotal, float64(l.NotFound), l.Locator, "not_found")
		send(lookupsTotal, float64(l.Errors), l.Locator, "error")
	}
	for _, s := range m.Sources {
		send(sourceReloads, float64(s.Successes), s.Path, "success")
		send(sourceReloads, float64(s.Failures), s.Path, "failure")
		send(sourceEntries, float64(s.Entries), s.Path)
		send(sourceTimestamp, float64(max(s.Timestamp.Unix(), 0)), s.Path)
		send(sourceStale, oneIf(s.Stale), s.Path)
		send(sourceHeld, oneIf(s.Held), s.Path)
	}
	if m.SecretStored != nil {
		send(secretStored, oneIf(*m.SecretStored))
	}
	for _, s := range m.Stores {
		send(storeUp, oneIf(s.Up), s.Store)
	}
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
