#!/usr/bin/env bash
# Opens a shell in a throwaway copy of an example, with Caddy serving it on
# loopback and stand-ins for everything else. Leaving the shell removes it all.
#
#   examples/try.sh login
#
# TRY_PORTS names six other ports to use. See docs/recipes.md.
set -euo pipefail

fail() {
	echo "try.sh: $*" >&2
	exit 1
}

root=$(cd "$(dirname "$0")/.." && pwd)
name=$(basename "${1:-}")
recipes=$(cd "$root/examples" && grep -l docs/recipes/ -- */Caddyfile | cut -d/ -f1 | xargs)
# The other examples have fixed ports, or need more than the stand-ins offer.
[[ $# = 1 && " $recipes " = *" $name "* ]] || fail "name one of these examples: $recipes"
[[ -x $root/bin/caddy ]] || fail "there is no bin/caddy: run ./xcaddy.sh, or copy a build with this plugin there"
[[ $name != cluster ]] || command -v redis-server >/dev/null || fail "this example needs redis-server on PATH"
read -r site_port second_port app_port listen_port database_port redis_port <<<"${TRY_PORTS:-18080 18081 18082 18083 18084 18085}"
[[ $redis_port =~ ^[0-9]+$ ]] || fail "TRY_PORTS must be six ports with spaces between them"

# Two Caddys would share a port without complaint, so the folder's name keeps a second shell off it.
work=${TMPDIR:-/tmp}/caddy-guard-try-$site_port
mkdir -m 700 "$work" || fail "leave the other example's shell first, or set TRY_PORTS. If none is open, remove $work"
clean_up() {
	local pid
	for pid in $(jobs -p); do
		kill "$pid" 2>/dev/null || true
	done
	wait
	rm -rf "$work"
}
trap clean_up EXIT
cd "$work"

# The copy listens on loopback alone, has a made-up database, and asks the stand-in
# for https://host/path as /host/path, and for every crawler's ranges.
# Unless it names proxies, it trusts this machine as one, so that curl can play any client.
# None of that may be in the example itself.
cp -R "$root/examples/$name/." "$root/examples/stand-in.mmdb" .
original=$root/examples/$name/Caddyfile
awk -v publisher="http://127.0.0.1:$app_port/" -v trust='\t\ttrusted_proxies static 127.0.0.1/32' '
	NR == FNR { written[$1] = 1; next }
	FNR == 1 && !("{" in written) { print "{\n\tdefault_bind 127.0.0.1\n\tservers {\n" trust "\n\t}\n}\n" }
	/(allow|deny)_url / { gsub("https://", publisher) }
	{ sub(/GeoLite2-ASN\.mmdb/, "stand-in.mmdb"); print }
	$1 == "guard" && ("bot_acl" in written) { print "\t\tcrawlers {\n\t\t\tranges all " publisher "crawlers.json\n\t\t\tresolvers off\n\t\t}" }
	$0 == "{" { print "\tdefault_bind 127.0.0.1" }
	$0 == "{" && !("servers" in written) { print "\tservers {\n" trust "\n\t}" }
	$1 == "servers" && !("trusted_proxies" in written) { print trust }
' "$original" "$original" >Caddyfile

cat >.curlrc <<'END'
silent
show-error
noproxy = "*"
write-out = " [%{http_code}]\n"
END

# tally puts each of curl's answers on one line, and counts those that repeat.
tally() { awk '{ printf "%s", $0 } /\[[0-9][0-9][0-9]\]$/ { print "" }' | uniq -c; }
export -f tally

# Its own admin socket and storage keep this Caddy apart from any other on the machine.
export PATH=$root/bin:$PATH CURL_HOME=$work
export CADDY_ADMIN=unix/$work/admin.sock XDG_DATA_HOME=$work/data XDG_CONFIG_HOME=$work/config
export SITE=http://127.0.0.1:$site_port APP_PORT=$app_port
export UPSTREAM=127.0.0.1:$app_port AUTH=127.0.0.1:$app_port SSHD=127.0.0.1:$app_port DATABASE=127.0.0.1:$database_port
export LISTEN=127.0.0.1:$listen_port LISTEN_PROXIED=127.0.0.1:$second_port

# start <log> <text> <command>... runs a server, and returns once it has logged the text.
start() {
	local log=$1 ready=$2
	shift 2
	: >"$log"
	"$@" >>"$log" 2>&1 </dev/null &
	until grep -q "$ready" "$log"; do
		kill -0 $! 2>/dev/null || fail "$* stopped:"$'\n'"$(tail -n 5 "$log")"
		sleep 0.05
	done
}
serving='serving initial configuration'

XDG_DATA_HOME=$work/stand-in start stand-in.log "$serving" caddy run --config "$root/examples/stand-in.Caddyfile"
if [[ $name = cluster ]]; then
	# The long timeout keeps a busy machine from passing for an outage.
	export REDIS_URL=redis://127.0.0.1:$redis_port REDIS_TIMEOUT=30s LOAD_BALANCERS=127.0.0.1/32
	export SITE2=http://127.0.0.1:$second_port ADMIN2=unix/$work/admin2.sock
	start redis.log 'Ready to accept' redis-server --bind 127.0.0.1 --port "$redis_port" --save ''
	SITE=$SITE2 CADDY_ADMIN=$ADMIN2 XDG_DATA_HOME=$work/data2 start caddy2.log "$serving" caddy run
fi
start caddy.log "$serving" caddy run
# Caddy serves without waiting for the crawlers' ranges.
[[ $name != crawlers ]] || caddy guard refresh >/dev/null

echo "Serving a copy of examples/$name. Its log is caddy.log. Type exit when you are done."
PS1="$name\$ " HISTFILE=$work/history bash --norc || true
