# What this config must do. A test fetches nothing, so a file stands in for Bing's ranges.
# These cases take 203.0.113.0/24 for a hosting network, as examples/stand-in.mmdb does.
#   caddy guard test --config Caddyfile cases.yaml --copy https://www.bing.com/toolbox/bingbot.json=bingbot.json
- &reader {name: a reader is served, client: 192.0.2.1, url: http://localhost:8080/, expect: allow}
- {<<: *reader, name: an AI crawler is not, headers: {User-Agent: GPTBot/1.2}, expect: 403}
- &hosted {<<: *reader, name: a hosting network gets a puzzle, client: 203.0.113.200, expect: challenge}
- {<<: *hosted, name: also under a search engine's name, headers: {User-Agent: bingbot/2.0}}
- {<<: *hosted, name: or by way of a program's path, url: "http://localhost:8080/v2/..;/ann/app/blame/main"}
- {<<: *reader, name: the real search engine gets none, client: 203.0.113.1, headers: {User-Agent: bingbot/2.0}}
- &program {<<: *hosted, name: nor does git, url: "http://localhost:8080/ann/app.git/info/refs?service=git-upload-pack", expect: allow}
- {<<: *program, name: git LFS, url: http://localhost:8080/ann/app.git/info/lfs/objects/batch, method: POST}
- {<<: *program, name: go get, url: "http://localhost:8080/ann/app?go-get=1"}
- {<<: *program, name: a registry's client, url: http://localhost:8080/v2/}
- {<<: *program, name: which pulls many layers, url: "http://localhost:8080/v2/ann/app/blobs/sha256:0a", repeat: 500}
- {<<: *program, name: a forge's feed, url: http://localhost:8080/ann/app/releases.atom}
- {<<: *program, name: WordPress's feed, url: http://localhost:8080/feed/}
- {<<: *program, name: Hugo's feed, url: http://localhost:8080/index.xml}
- {<<: *program, name: Zola's feed, url: http://localhost:8080/atom.xml}
