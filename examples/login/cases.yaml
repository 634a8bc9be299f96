# What this config must do.
#   caddy guard test --config Caddyfile cases.yaml
- &owner {name: Ann signs in at home, client: 192.0.2.1, url: http://localhost:8080/login, body: email=ann, status: 302, expect: allow}
- &guess {<<: *owner, name: a stranger gets five guesses, client: 203.0.113.1, status: 401, repeat: 5, expect: allow}
- {<<: *guess, name: and another gets none, client: 203.0.113.2, repeat: 1, expect: 429}
- {<<: *owner, name: Ann still signs in at home}
- {<<: *guess, name: the first stranger tries a second account, body: email=bob}
- {<<: *guess, name: and is banned at the third, body: email=cat, repeat: 1, expect: 429}
- {<<: *guess, name: also with a format after the path, url: http://localhost:8080/login.json, body: email=cat, repeat: 1, expect: 429}
- {name: the form itself stays free, client: 203.0.113.1, url: http://localhost:8080/login, repeat: 200, expect: allow}
- &quiet {<<: *owner, name: failures that answer 200 get twenty posts, client: 203.0.113.3, body: email=dan, status: 200, repeat: 20}
- {<<: *quiet, name: and then need a pass, repeat: 1, expect: challenge}
- {<<: *quiet, name: until ten minutes have passed, after: 10m}
