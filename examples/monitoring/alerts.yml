# Prometheus alert rules for caddy-guard. List this file under rule_files.
# Test changes with: promtool test rules alerts_test.yml
groups:
  - name: caddy-guard
    rules:
      - alert: GuardStoreDown
        expr: caddy_guard_store_up == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot reach the store {{ $labels.store }}"
          description: Its limiters follow on_store_error. Run `caddy guard status` for the error.

      - alert: GuardFailingOpen
        expr: sum by (job, instance, policy) (increase(caddy_guard_decisions_total{result="fail_open"}[5m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.policy }} on {{ $labels.instance }} served traffic that it could not judge"
          description: A store is down, or there was an internal fault. Caddy's log says which.

      - alert: GuardNotSaving
        expr: max by (job, instance) (caddy_guard_rate_limit_unsaved or caddy_guard_bans_unsaved) == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} would lose counts or bans in a restart"
          description: They still apply. Run `caddy guard status` for the cause, and repair Caddy's storage before restarting.

      - alert: GuardCrowdSecDown
        expr: caddy_guard_crowdsec_up == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} gets no decisions from CrowdSec"
          description: Those that it has run to their ends. Run `caddy guard status` for the error.

      - alert: GuardFileStale
        expr: caddy_guard_source_stale == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.source }} on {{ $labels.instance }} is older than its max_age"
          description: The old data still serves. Check the job that updates the file.

      - alert: GuardSourceHeld
        expr: caddy_guard_source_held == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} holds back a new {{ $labels.source }} that looks wrong"
          description: The last good data still serves. `caddy guard status` says why, and `caddy guard refresh --accept` takes the new.

      - alert: GuardFileRejected
        expr: |
          increase(caddy_guard_source_reloads_total{result="failure"}[1h]) > 0
          unless on (job, instance, source)
          increase(caddy_guard_source_reloads_total{result="success"}[1h]) > 0
          unless on (job, instance, source)
          caddy_guard_source_held == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} could not load a new {{ $labels.source }}"
          description: The last good data still serves. Caddy's log has the cause.

      # The floor of one refusal a second keeps a scanner on a quiet site from paging anyone.
      - alert: GuardHighBlockRate
        expr: |
          sum by (job, policy) (rate(caddy_guard_decisions_total{result="blocked"}[5m]))
            / sum by (job, policy) (rate(caddy_guard_decisions_total[5m])) > 0.25
          and
          sum by (job, policy) (rate(caddy_guard_decisions_total{result="blocked"}[5m])) > 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.policy }} refuses {{ $value | humanizePercentage }} of its traffic"
          description: This is an attack or a policy that is too tight. Run `caddy guard top` to see who is refused.

      - alert: GuardTableFull
        expr: sum by (job, instance, policy) (rate(caddy_guard_decisions_total{result="full"}[5m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.policy }} on {{ $labels.instance }} has no room for new clients"
          description: New keys follow max_keys_action. Raise max_keys, or group addresses with a shorter prefix.

      - alert: GuardLookupsNotFound
        expr: |
          sum by (job, instance, locator) (rate(caddy_guard_geo_lookups_total{result=~"not_found|error"}[10m]))
            / sum by (job, instance, locator) (rate(caddy_guard_geo_lookups_total[10m])) > 0.5
          and
          sum by (job, instance, locator) (rate(caddy_guard_geo_lookups_total[10m])) > 0.1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.locator }} on {{ $labels.instance }} cannot place {{ $value | humanizePercentage }} of its clients"
          description: Caddy may be seeing a proxy's address. Check trusted_proxies, and that the locator has the right file.
