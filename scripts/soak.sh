#!/usr/bin/env bash
# Soak tests against a real Caddy process on loopback. They need Linux.
#
#   scripts/soak.sh                        all of them, at full size
#   scripts/soak.sh Reloads                those whose name starts so
#   GUARD_SOAK=0.05 scripts/soak.sh        at a twentieth of the size
set -euo pipefail
cd "$(dirname "$0")/.."
. ./scripts/tools.sh

export GUARD_SOAK=${GUARD_SOAK:-1} GUARD_REQUIRE_TOOLS=1
exec go test -v -count=1 -timeout 2h -run "^TestSoak(${1:-})" ./integration/load
