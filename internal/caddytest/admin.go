package caddytest

import (
	"encoding/json"
	"errors"
	"net/http"
	"strings"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// Admin sends a request to a path of the admin API. Each load replaces that
// server, so every request gets a new connection, and one that the old server
// drops as it closes is sent again.
func (c *Caddy) Admin(path string, options ...Option) Response {
	c.t.Helper()
	options = append(options, Using(&http.Transport{DisableKeepAlives: true}))
	var response Response
	var err error
	for range 5 {
		if response, err = c.Try("http://127.0.0.1:$ADMIN"+path, options...); err == nil {
			break
		}
	}
	c.must(err)
	return response
}

// Load posts a Caddyfile or JSON config to /load, forcing a reload even if it
// is unchanged. It returns the error that an operator would read.
func (c *Caddy) Load(config string) error {
	c.t.Helper()
	rendered, contentType := c.Render(config), "text/caddyfile"
	if json.Valid([]byte(rendered)) {
		contentType = "application/json"
	}
	response := c.Admin("/load", Post(contentType, rendered), Header("Cache-Control", "must-revalidate"))
	// Caddy may send an adapter's warnings, and with them a 200, before an error.
	start := strings.Index(response.Body, `{"error":`)
	if start < 0 {
		c.loaded.Store(true)
		c.client.CloseIdleConnections() // they belong to the old config
		return nil
	}
	var failure struct{ Error string }
	c.must(json.Unmarshal([]byte(response.Body[start:]), &failure))
	c.ExpectError("request error")
	return errors.New(failure.Error)
}

// Reload is [Caddy.Load] for a config that must load.
func (c *Caddy) Reload(config string) {
	c.t.Helper()
	c.must(c.Load(config))
}

// WantLoadError checks that the config is refused with all of these texts.
func (c *Caddy) WantLoadError(config string, texts ...string) {
	c.t.Helper()
	err := c.Load(config)
	if err == nil {
		c.t.Errorf("the config loaded; want an error with %q", texts)
		return
	}
	for _, text := range texts {
		if !strings.Contains(err.Error(), text) {
			c.t.Errorf("the error lacks %q: %v", text, err)
		}
	}
}

// Series is one sample of a counter or gauge.
type Series struct {
	Labels map[string]string
	Value  float64
}

// Series scrapes the metric's samples that have these "label=value" pairs.
func (c *Caddy) Series(name string, labels ...string) []Series {
	c.t.Helper()
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(c.Admin("/metrics").Body))
	c.must(err)
	var found []Series
samples:
	for _, sample := range families[name].GetMetric() {
		series := Series{map[string]string{}, sample.GetCounter().GetValue() + sample.GetGauge().GetValue()}
		for _, label := range sample.GetLabel() {
			series.Labels[label.GetName()] = label.GetValue()
		}
		for _, pair := range labels {
			if label, value, _ := strings.Cut(pair, "="); series.Labels[label] != value {
				continue samples
			}
		}
		found = append(found, series)
	}
	return found
}

// Metric is the sum of [Caddy.Series].
func (c *Caddy) Metric(name string, labels ...string) (sum float64) {
	c.t.Helper()
	for _, series := range c.Series(name, labels...) {
		sum += series.Value
	}
	return sum
}

// WantMetric checks [Caddy.Metric].
func (c *Caddy) WantMetric(want float64, name string, labels ...string) {
	c.t.Helper()
	if got := c.Metric(name, labels...); got != want {
		c.t.Errorf("%s%v = %v, want %v", name, labels, got, want)
	}
}

// WantDecisions checks caddy_guard_decisions_total.
func (c *Caddy) WantDecisions(want float64, labels ...string) {
	c.t.Helper()
	c.WantMetric(want, "caddy_guard_decisions_total", labels...)
}
