#!/bin/sh
# Replaces the whole config of a running Caddy with caddy.json.
curl -sS --fail-with-body "http://${CADDY_ADMIN:-localhost:2019}/load" \
	-H 'Content-Type: application/json' --data-binary "@$(dirname "$0")/caddy.json"
