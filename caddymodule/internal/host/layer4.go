package host

import (
	"errors"
	"reflect"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddyguard/caddy-guard/internal/unexported"
)

// Layer4Addresses returns where the layer4 servers of a loaded config listen. It reads
// caddy-l4's exported fields by name, since a build need not have that plugin.
func Layer4Addresses(ctx caddy.Context) (all []caddy.NetworkAddress, err error) {
	app, err := ctx.AppIfConfigured("layer4")
	if errors.Is(err, caddy.ErrNotConfigured) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	unsupported := unexported.Layer4.Unsupported("nftables", errors.New("it keeps its listen addresses elsewhere"))
	servers := reflect.Indirect(reflect.ValueOf(app)).FieldByName("Servers")
	if servers.Kind() != reflect.Map {
		return nil, unsupported
	}
	for _, server := range servers.Seq2() {
		listen := reflect.Indirect(server).FieldByName("Listen")
		if !listen.IsValid() || listen.Type() != reflect.TypeFor[[]string]() {
			return nil, unsupported
		}
		for _, written := range listen.Seq2() {
			address, err := caddy.ParseNetworkAddress(caddy.NewReplacer().ReplaceAll(written.String(), ""))
			if err != nil {
				return nil, err
			}
			all = append(all, address)
		}
	}
	return all, nil
}
