# What this config must do. Spamhaus's list is not fetched, so it counts as empty.
#   caddy guard test --config Caddyfile cases.yaml
- {name: a stranger gets the site, client: 192.0.2.1, url: http://localhost:8080/, expect: allow}
- {name: but not the admin area, client: 192.0.2.1, url: http://localhost:8080/admin/users, expect: 403}
- {name: in no spelling, client: 192.0.2.1, url: http://localhost:8080/x/..;/ADMIN, expect: 403}
- {name: the office does, client: 198.51.100.1, url: http://localhost:8080/admin/users, expect: allow}
- {name: over IPv6 too, client: "2001:db8:1::7", url: http://localhost:8080/admin, expect: allow}
- {name: and so does the VPN, client: 10.8.3.4, url: http://localhost:8080/admin, expect: allow}
- {name: the guest network does not, client: 198.51.100.200, url: http://localhost:8080/admin, expect: 403}
- {name: a listed address is refused everywhere, client: 203.0.113.7, url: http://localhost:8080/, expect: 403}
- {name: so is a listed range, client: 203.0.113.205, url: http://localhost:8080/, expect: 403}
- {name: no list locks the office out, client: 198.51.100.9, url: http://localhost:8080/, expect: allow}
