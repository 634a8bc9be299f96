#!/bin/sh
# Builds Caddy outside the checkout, from a git URL of it and from an archive
# of it, and tests both binaries. It sees only what is committed.
set -eu
cd "$(dirname "$0")/.."
. ./scripts/tools.sh

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

git clone --quiet "file://$checkout" "$work/clone"
git archive --format=tar.gz --prefix=archive/ --output="$work/source.tar.gz" HEAD
tar -xzf "$work/source.tar.gz" -C "$work"

for source in clone archive; do
	echo "== from the $source"
	(cd "$work" && xcaddy_build "$work/$source" --output "$work/caddy-$source")
	GUARD_CADDY="$work/caddy-$source" go test -count=1 \
		-run 'TestQuickstart|TestModulesAreListed|TestEveryExampleValidates' ./integration
done
