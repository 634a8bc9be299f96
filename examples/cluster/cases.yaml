# What this config must do. A test needs no store, and counts as the whole fleet would.
#   caddy guard test --config Caddyfile cases.yaml
- &guess
  name: five wrong passwords get to the application
  client: 203.0.113.7
  peer: 10.0.0.2
  url: http://localhost:8080/login
  method: POST
  status: 401
  repeat: 5
  expect: 401
- {<<: *guess, name: the sixth earns a ban, repeat: 1, expect: 429}
- {<<: *guess, name: right ones never count, client: 192.0.2.1, status: 200, repeat: 20, expect: allow}
- {<<: *guess, name: the ban outlasts the window, after: 50m, repeat: 1, expect: 429}
- {<<: *guess, name: and ends after an hour, after: 11m, status: 200, repeat: 1, expect: allow}
- {name: a flood is limited, client: 203.0.113.8, url: http://localhost:8080/, repeat: 601, expect: 429}
- {name: health checks are not, client: 203.0.113.8, url: http://localhost:8080/health, expect: allow}
