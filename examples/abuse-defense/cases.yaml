# What this config must do once it enforces. In log_only, every case that expects a refusal fails.
#   ABUSE_MODE=enforce caddy guard test --config Caddyfile cases.yaml
- &browser
  name: a burst of 100 passes
  client: 203.0.113.8
  url: http://localhost:8080/
  headers: {User-Agent: Mozilla/5.0}
  repeat: 100
  expect: allow
- {<<: *browser, name: the next is refused, repeat: 1, expect: 429}
- {<<: *browser, name: a second later there is room for 20, after: 1s, repeat: 20}
- {<<: *browser, name: a scanner, client: 203.0.113.9, headers: {User-Agent: sqlmap/1.8}, repeat: 1, expect: 403}
- {<<: *browser, name: a client without a name, client: 203.0.113.9, headers: {}, repeat: 1, expect: 403}
- {<<: *browser, name: unless it is the health check, url: http://localhost:8080/healthz, headers: {}}
- {<<: *browser, name: a person leaves the hidden field empty, client: 192.0.2.1, body: name=ann&website=, repeat: 1}
- {<<: *browser, name: a robot that fills it gets a false 200, client: 192.0.2.2, body: name=ann&website=spam, repeat: 1, status: 201, expect: 200}
