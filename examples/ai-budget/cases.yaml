# What this config must do. A case gives the header that AUTH would, and a call pays what it reserves: 4,000 tokens.
#   caddy guard test --config Caddyfile cases.yaml
- &call
  name: a customer can use its whole budget
  client: 203.0.113.7
  url: http://localhost:8080/v1/chat/completions
  body: "{}"
  headers: {X-Customer-Id: acme}
  repeat: 250
  expect: allow
- {<<: *call, name: and no more, repeat: 1, expect: 429}
- {<<: *call, name: not from another address either, client: 192.0.2.1, repeat: 1, expect: 429}
- {<<: *call, name: nor with a new token, headers: {X-Customer-Id: acme, Authorization: Bearer new}, repeat: 1, expect: 429}
- {<<: *call, name: other customers go on, headers: {X-Customer-Id: globex}, repeat: 1}
- {<<: *call, name: the next month is a new budget, after: 18d, repeat: 1}
