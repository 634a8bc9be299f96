# What this config must do. A test fetches nothing, so a file stands in for Cloudflare's ranges.
#   caddy guard test --config Caddyfile cases.yaml --copy https://www.cloudflare.com/ips-v4=cdn.txt
- &visitor
  name: a visitor from Germany, through the CDN
  client: 192.0.2.1
  peer: 198.51.100.5
  url: http://localhost:8080/
  headers: {CF-IPCountry: DE}
  expect: allow
- {<<: *visitor, name: one from Japan, headers: {CF-IPCountry: JP}, expect: 403}
- {<<: *visitor, name: one whom the CDN cannot place, headers: {}, expect: 403}
- {<<: *visitor, name: one who goes around the CDN, peer: 192.0.2.1, expect: drop}
- {<<: *visitor, name: one who floods, client: 192.0.2.2, repeat: 601, expect: 429}
- {<<: *visitor, name: which harms nobody else behind the same proxy}
