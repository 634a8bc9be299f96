#!/usr/bin/env bash
# Takes the manual's picture of the dashboard anew, from a real Caddy with made-up traffic. It needs Chromium.
set -euo pipefail
cd "$(dirname "$0")/.."
GUARD_REQUIRE_TOOLS=1 go test ./integration -count=1 -run TestTakeAScreenshot -screenshot "$PWD/docs/images/dashboard.webp"
