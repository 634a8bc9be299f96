package caddymodule

import (
	"regexp"
	"testing"
)

// This covers the metrics that a scrape shows only under some configs.
func TestNoTwoMetricsAreOneFamilyInOpenMetrics(t *testing.T) {
	family := regexp.MustCompile(`fqName: "(\w+?)(_total|_created|_count|_sum|_bucket|_info)?"`)
	seen := map[string]bool{}
	for _, desc := range described {
		name := family.FindStringSubmatch(desc.String())[1]
		if seen[name] {
			t.Errorf("two metrics are of the family %s", name)
		}
		seen[name] = true
	}
}
