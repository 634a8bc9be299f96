# What this config must do.
#   caddy guard test --config Caddyfile cases.yaml
- {name: Germany is a market, client: 198.51.100.1, url: http://localhost:8080/, expect: allow}
- {name: so is Canada, client: "2001:db8::1", url: http://localhost:8080/, expect: allow}
- {name: Japan is not, client: 203.0.113.1, url: http://localhost:8080/, expect: 403}
- {name: but the legal page is open to all, client: 203.0.113.1, url: http://localhost:8080/legal, expect: allow}
- {name: an address in no country is refused, client: "3fff::1", url: http://localhost:8080/, expect: 403}
- {name: unless it is our own health check, client: 10.0.0.2, url: http://localhost:8080/, expect: allow}
- {name: Texas gets the site, client: 192.0.2.1, url: http://localhost:8080/, expect: allow}
- {name: but no wagers, client: 192.0.2.1, url: http://localhost:8080/wagers/today, expect: 451}
- {name: Ohio gets those, client: 192.0.2.129, url: http://localhost:8080/wagers/today, expect: allow}
