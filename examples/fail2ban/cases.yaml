# What this config must do on HTTP.
#   caddy guard test --config Caddyfile cases.yaml
- {name: a secret file is a trap, client: 203.0.113.1, url: http://localhost:8080/.env, expect: 429}
- {name: which bans everywhere, client: 203.0.113.1, url: http://localhost:8080/, expect: drop}
- {name: for an hour, client: 203.0.113.1, url: http://localhost:8080/, after: 61m, expect: allow}
- &probe {name: one probe bans nobody, client: 203.0.113.2, url: http://localhost:8080/wp-login.php, status: 404, repeat: 50, expect: allow}
- {<<: *probe, name: nor a second, url: http://localhost:8080/xmlrpc.php}
- {<<: *probe, name: nor a third, url: http://localhost:8080/phpmyadmin/}
- {<<: *probe, name: but the fourth does, url: http://localhost:8080/adminer.php, repeat: 1, expect: 429}
- {name: ten wrong passwords are allowed, client: 203.0.113.3, url: http://localhost:8080/login, method: POST, status: 401, repeat: 10, expect: allow}
- {name: the next is not, client: 203.0.113.3, url: http://localhost:8080/login, method: POST, expect: 429}
- {name: and bans everywhere too, client: 203.0.113.3, url: http://localhost:8080/, expect: drop}
