# What this config must do. A case gives the headers that AUTH would.
#   caddy guard test --config Caddyfile cases.yaml
- &ann
  name: a free user gets 120 a minute
  client: 203.0.113.7
  url: http://localhost:8080/orders
  headers: {X-Tenant-Id: acme, X-User-Id: ann, X-Plan: free}
  repeat: 120
  expect: allow
- {<<: *ann, name: and no more, repeat: 1, expect: 429}
- {<<: *ann, name: her colleague has his own, headers: {X-Tenant-Id: acme, X-User-Id: bob, X-Plan: free}}
- {<<: *ann, name: the tenant has 300 for all, headers: {X-Tenant-Id: acme, X-User-Id: eve, X-Plan: free}, repeat: 61, expect: 429}
- {<<: *ann, name: asking what is left still works, url: "http://localhost:8080/usage", repeat: 1}
- {<<: *ann, name: an upgrade applies at once, headers: {X-Tenant-Id: acme, X-User-Id: ann, X-Plan: pro}, after: 2m, repeat: 600}
- {<<: *ann, name: back on free the month has 100 left, after: 2m, repeat: 100}
- {<<: *ann, name: and is then spent, after: 1d, repeat: 1, expect: 429}
- {<<: *ann, name: enterprise has no quota, headers: {X-Tenant-Id: acme, X-User-Id: ann, X-Plan: enterprise}, repeat: 1000}
- {<<: *ann, name: the next month is a new quota, after: 18d}
