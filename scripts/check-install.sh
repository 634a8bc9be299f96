#!/usr/bin/env bash
# Builds Caddy outside the checkout in the ways that users do, and tests each binary.
# It sees only what is committed. Name some of the checks, or get them all:
#
#   scripts/check-install.sh [clone] [archive] [module] [vendored] [oldest] [moved] [coraza]
set -euo pipefail
cd "$(dirname "$0")/.."
. ./scripts/tools.sh

work=$(mktemp -d)
trap 'chmod -R u+w "$work"; rm -rf "$work"' EXIT

git clone --quiet "file://$checkout" "$work/clone"
commit=$(git rev-parse --short HEAD)
caddy=github.com/caddyserver/caddy/v2
# Earlier versions do not compile with the libraries that go.mod requires.
oldest=v2.11.5

# These tests also need the embedded pages, texts, scripts and dashboard.
usual='TestQuickstart|TestVersion|TestModulesAreListed|TestEveryExampleValidates|TestChallenge$|Language|TestDashboard$|TestStoreGivesAFleetOneQuota'

# passes <tests> runs some of the black-box tests on the binary.
passes() { GUARD_CADDY="$work/caddy" go test -vet=off -count=1 -run "$1" ./integration; }

# prints_version <pattern>
prints_version() { "$work/caddy" guard version | grep -E "^caddy-guard +$1\$"; }

build_clone() { (cd "$work" && xcaddy_build "$work/clone" --output caddy "$@"); }

check_clone() {
	build_clone
	prints_version "v[0-9.]+ or later, from .*/clone"
	passes "$usual"
}

check_archive() {
	git archive --prefix=archive/ HEAD | tar -x -C "$work"
	(cd "$work" && xcaddy_build "$work/archive" --output caddy)
	prints_version "v[0-9.]+\+$commit"
	passes "$usual"
}

# Go asks git for the module's URL, git reads the clone in its place, and Go packs a module archive of it.
check_module() {
	(
		cd "$work"
		export GOPRIVATE="$module" GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0="url.file://$work/clone.insteadOf" GIT_CONFIG_VALUE_0="https://$module"
		xcaddy build "$(pinned $caddy)" --output caddy --with "github.com/mholt/caddy-l4@$(pinned github.com/mholt/caddy-l4)" --with "$module@$commit"
	)
	prints_version "v[0-9.]+(-.*$commit.*)?"
	passes "$usual"
}

# Nix vendors what xcaddy would build, and compiles that with no network.
check_vendored() {
	mkdir "$work/vendored"
	(
		cd "$work/vendored"
		cp "$work"/clone/{go.mod,go.sum,cmd/caddy/main.go} .
		go mod edit -module caddy -require "$module@v0.0.0" -replace "$module=$work/clone"
		go mod vendor
		mv "$work/clone" "$work/away"
		# shellcheck disable=SC2086 # The flags are several words.
		GOPROXY=off go build -mod=vendor $build_flags -o "$work/caddy" .
		mv "$work/away" "$work/clone"
	)
	passes "$usual"
}

# Unless GUARD_TESTS chooses some, this one runs the black-box tests. It leaves out those of versions, those that
# need the tests' own storage module, and one that relies on a later Caddy's request_body.
check_oldest() {
	build_clone --replace "$caddy=$caddy@$oldest"
	GUARD_CADDY="$work/caddy" go test -vet=off -count=1 -run "${GUARD_TESTS:-.}" -skip 'TestVersion|StorageThatHangs|FollowTheStorage|EveryStorageModule|HardenedEdge' ./integration
}

check_moved() {
	local field=primaryHandlerChain
	cp -r "$(go list -m -f '{{.Dir}}' $caddy)" "$work/moved"
	chmod -R u+w "$work/moved"
	sed -i "s/$field/movedHandlerChain/g" "$work"/moved/modules/caddyhttp/*.go
	build_clone --replace "$caddy=$work/moved"
	GUARD_MOVED_FIELD=$field passes TestOnACaddyWhoseFieldHasMoved
}

check_coraza() {
	build_clone --with github.com/corazawaf/coraza-caddy/v2@v2.6.2
	"$work/caddy" list-modules | grep -x http.handlers.waf
	passes TestBesideCoraza
}

(($#)) || set -- clone archive module vendored oldest moved coraza
for name; do
	if ! declare -F "check_$name" >/dev/null; then
		echo "There is no check '$name': see the top of $0." >&2
		exit 2
	fi
	echo "== $name"
	"check_$name"
done
