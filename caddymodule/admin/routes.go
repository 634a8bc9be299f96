package admin

import (
	"net/http"

	"github.com/caddyguard/caddy-guard/engine"
)

var routes = []route{
	{http.MethodPost, "replay", withBody((*engine.Engine).Replay)},
}
