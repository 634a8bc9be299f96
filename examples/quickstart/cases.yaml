# What this config must do.
#   caddy guard test --config Caddyfile cases.yaml
- name: five requests a minute pass
  client: 192.0.2.1
  url: http://localhost:8080/
  repeat: 5
  expect: allow
- name: the sixth does not
  client: 192.0.2.1
  url: http://localhost:8080/
  expect: 429
- name: a listed network
  client: 203.0.113.7
  url: http://localhost:8080/
  expect: 403
- name: a denied country
  client: 198.51.100.7
  url: http://localhost:8080/
  expect: 403
