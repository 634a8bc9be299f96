# Each test has a series that must fire its alert, and neighbours that must not.
rule_files:
  - alerts.yml
evaluation_interval: 1m
tests:
  - name: a store that stays down, but not one that blinks
    interval: 1m
    input_series:
      - series: caddy_guard_store_up{instance="a", store="default"}
        values: 1 1 0 0 1
      - series: caddy_guard_store_up{instance="b", store="default"}
        values: 1 1 1 0 1
    alert_rule_test:
      - alertname: GuardStoreDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, store: default}
            exp_annotations:
              summary: a cannot reach the store default
              description: Its limiters follow on_store_error. Run `caddy guard status` for the error.
      - alertname: GuardStoreDown
        eval_time: 4m

  - name: one event served unjudged, but not an old one
    interval: 1m
    input_series:
      - series: caddy_guard_decisions_total{instance="a", policy="api", result="fail_open"}
        values: 0 0 1x10
      - series: caddy_guard_decisions_total{instance="a", policy="login", result="fail_open"}
        values: 7x12
      - series: caddy_guard_decisions_total{instance="a", policy="login", result="allowed"}
        values: 0+60x12
    alert_rule_test:
      - alertname: GuardFailingOpen
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, policy: api}
            exp_annotations:
              summary: api on a served traffic that it could not judge
              description: A store is down, or there was an internal fault. Caddy's log says which.
      - alertname: GuardFailingOpen
        eval_time: 10m

  - name: counts or bans that stay unsaved, but not a storage that blinks
    interval: 1m
    input_series:
      - series: caddy_guard_rate_limit_unsaved{instance="a", policy="monthly"}
        values: 0 1 1 1 0
      - series: caddy_guard_rate_limit_unsaved{instance="b", policy="monthly"}
        values: 0x4
      - series: caddy_guard_bans_unsaved{instance="b"}
        values: 0 1 1 1 0
      - series: caddy_guard_bans_unsaved{instance="c"}
        values: 0 1 0 1 0
    alert_rule_test:
      - alertname: GuardNotSaving
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: a would lose counts or bans in a restart
              description: They still apply. Run `caddy guard status` for the cause, and repair Caddy's storage before restarting.
          - exp_labels: {severity: critical, instance: b}
            exp_annotations:
              summary: b would lose counts or bans in a restart
              description: They still apply. Run `caddy guard status` for the cause, and repair Caddy's storage before restarting.
      - alertname: GuardNotSaving
        eval_time: 4m

  - name: CrowdSec is down, but not while it restarts
    interval: 1m
    input_series:
      - series: caddy_guard_crowdsec_up{instance="a"}
        values: 0x10
      - series: caddy_guard_crowdsec_up{instance="b"}
        values: 1x4 0x2 1x3
    alert_rule_test:
      - alertname: GuardCrowdSecDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: a gets no decisions from CrowdSec
              description: Those that it has run to their ends. Run `caddy guard status` for the error.

  - name: a stale file, but not one whose update is a little late
    interval: 1m
    input_series:
      - series: caddy_guard_source_stale{instance="a", source="country.mmdb"}
        values: 1x20
      - series: caddy_guard_source_stale{instance="a", source="deny.txt"}
        values: 0x10 1x9
    alert_rule_test:
      - alertname: GuardFileStale
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, source: country.mmdb}
            exp_annotations:
              summary: country.mmdb on a is older than its max_age
              description: The old data still serves. Check the job that updates the file.

  - name: a rejected file, but not one that was then repaired
    interval: 1m
    input_series:
      - series: caddy_guard_source_reloads_total{instance="a", source="deny.txt", result="failure"}
        values: 0 1x10
      - series: caddy_guard_source_reloads_total{instance="a", source="deny.txt", result="success"}
        values: 3x11
      - series: caddy_guard_source_reloads_total{instance="a", source="allow.txt", result="failure"}
        values: 0 1x10
      - series: caddy_guard_source_reloads_total{instance="a", source="allow.txt", result="success"}
        values: 0 0 1x9
    alert_rule_test:
      - alertname: GuardFileRejected
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, source: deny.txt, result: failure}
            exp_annotations:
              summary: a could not load a new deny.txt
              description: The last good data still serves. Caddy's log has the cause.

  - name: a held answer, which does not also count as a rejected file
    interval: 1m
    input_series:
      - series: caddy_guard_source_held{instance="a", source="https://lists.example/drop"}
        values: 0 1x10
      - series: caddy_guard_source_reloads_total{instance="a", source="https://lists.example/drop", result="failure"}
        values: 0 1x10
    alert_rule_test:
      - alertname: GuardSourceHeld
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, source: "https://lists.example/drop"}
            exp_annotations:
              summary: a holds back a new https://lists.example/drop that looks wrong
              description: The last good data still serves. `caddy guard status` says why, and `caddy guard refresh --accept` takes the new.
      - alertname: GuardFileRejected
        eval_time: 8m
        exp_alerts: []

  - name: half of all traffic refused, but not a small share, a quiet site or a trial
    interval: 1m
    input_series:
      - series: caddy_guard_decisions_total{instance="a", policy="api", result="blocked"}
        values: 0+600x20
      - series: caddy_guard_decisions_total{instance="b", policy="api", result="allowed"}
        values: 0+600x20
      - series: caddy_guard_decisions_total{instance="a", policy="busy", result="blocked"}
        values: 0+600x20
      - series: caddy_guard_decisions_total{instance="a", policy="busy", result="allowed"}
        values: 0+6000x20
      - series: caddy_guard_decisions_total{instance="a", policy="quiet", result="blocked"}
        values: 0+5x20
      - series: caddy_guard_decisions_total{instance="a", policy="trial", result="would_block"}
        values: 0+600x20
    alert_rule_test:
      - alertname: GuardHighBlockRate
        eval_time: 5m
      - alertname: GuardHighBlockRate
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, policy: api}
            exp_annotations:
              summary: api refuses 50% of its traffic
              description: This is an attack or a policy that is too tight. Run `caddy guard top` to see who is refused.

  - name: a table that stays full, but not one that filled once
    interval: 1m
    input_series:
      - series: caddy_guard_decisions_total{instance="a", policy="api", result="full"}
        values: 0+10x20
      - series: caddy_guard_decisions_total{instance="a", policy="login", result="full"}
        values: 0x10 500x9
    alert_rule_test:
      - alertname: GuardTableFull
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, policy: api}
            exp_annotations:
              summary: api on a has no room for new clients
              description: New keys follow max_keys_action. Raise max_keys, or group addresses with a shorter prefix.

  - name: most lookups missing, but not a few, nor those of an idle locator
    interval: 1m
    input_series:
      - series: caddy_guard_geo_lookups_total{instance="a", locator="default", result="not_found"}
        values: 0+90x30
      - series: caddy_guard_geo_lookups_total{instance="a", locator="default", result="found"}
        values: 0+10x30
      - series: caddy_guard_geo_lookups_total{instance="b", locator="default", result="not_found"}
        values: 0+10x30
      - series: caddy_guard_geo_lookups_total{instance="b", locator="default", result="found"}
        values: 0+90x30
      - series: caddy_guard_geo_lookups_total{instance="c", locator="default", result="not_found"}
        values: 0+1x30
    alert_rule_test:
      - alertname: GuardLookupsNotFound
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, locator: default}
            exp_annotations:
              summary: default on a cannot place 90% of its clients
              description: Caddy may be seeing a proxy's address. Check trusted_proxies, and that the locator has the right file.
