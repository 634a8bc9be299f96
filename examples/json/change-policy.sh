#!/bin/sh
# Replaces one policy. The others keep their buckets and counters.
curl -sS --fail-with-body -X PATCH "http://${CADDY_ADMIN:-localhost:2019}/config/apps/guard/ip_acls/blocked" \
	-H 'Content-Type: application/json' \
	-d '{"deny": ["203.0.113.0/24", "127.0.0.3"], "default": "allow"}'
