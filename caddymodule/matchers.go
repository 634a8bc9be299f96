package caddymodule

import (
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strings"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/types/ref"
	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	guardfile "github.com/caddyguard/caddy-guard/caddyfile"
	"github.com/caddyguard/caddy-guard/caddymodule/internal/describe"
	"github.com/caddyguard/caddy-guard/caddymodule/internal/respond"
	"github.com/caddyguard/caddy-guard/engine"
)

func init() {
	caddy.RegisterModule(new(MatchIPACL))
	caddy.RegisterModule(new(MatchGeoACL))
}

// MatchIPACL matches the requests that its ip_acls allow.
// In an expression: `ip_acl('office')`.
type MatchIPACL struct {
	engine.IPACLDirective
	gateMatcher
}

// CaddyModule implements [caddy.Module].
func (*MatchIPACL) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.matchers.ip_acl", New: func() caddy.Module { return new(MatchIPACL) }}
}

// UnmarshalCaddyfile implements [caddyfile.Unmarshaler].
func (m *MatchIPACL) UnmarshalCaddyfile(d *caddyfile.Dispenser) (err error) {
	m.IPACLDirective, err = guardfile.IPACL(d)
	m.Origin.Matcher = matcherName(d)
	return err
}

// Provision implements [caddy.Provisioner].
func (m *MatchIPACL) Provision(ctx caddy.Context) error {
	return m.provision(ctx, m.IPACLDirective, m.Origin)
}

// CELLibrary implements [caddyhttp.CELLibraryProducer].
func (*MatchIPACL) CELLibrary(ctx caddy.Context) (cel.Library, error) {
	return celLibrary(ctx, engine.KindIPACL, func(args []string) engine.Directive {
		var d engine.IPACLDirective
		switch args[0] {
		case "allow":
			d.Allow = args[1:]
		case "deny":
			d.Deny, d.Default = args[1:], "allow"
		case "allow_file":
			d.AllowFile = args[1:]
		case "deny_file":
			d.DenyFile, d.Default = args[1:], "allow"
		default:
			d.Policies = args
		}
		return d
	})
}

// MatchGeoACL matches the requests that its geo_acls allow.
// In an expression: `geo_acl('markets')`.
type MatchGeoACL struct {
	engine.GeoACLDirective
	gateMatcher
}

// CaddyModule implements [caddy.Module].
func (*MatchGeoACL) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "http.matchers.geo_acl", New: func() caddy.Module { return new(MatchGeoACL) }}
}

// UnmarshalCaddyfile implements [caddyfile.Unmarshaler].
func (m *MatchGeoACL) UnmarshalCaddyfile(d *caddyfile.Dispenser) (err error) {
	m.GeoACLDirective, err = guardfile.GeoACL(d)
	m.Origin.Matcher = matcherName(d)
	return err
}

// Provision implements [caddy.Provisioner].
func (m *MatchGeoACL) Provision(ctx caddy.Context) error {
	return m.provision(ctx, m.GeoACLDirective, m.Origin)
}

// CELLibrary implements [caddyhttp.CELLibraryProducer].
func (*MatchGeoACL) CELLibrary(ctx caddy.Context) (cel.Library, error) {
	return celLibrary(ctx, engine.KindGeoACL, func(args []string) engine.Directive {
		var d engine.GeoACLDirective
		switch args[0] {
		case "allow":
			// The default, spelled out: an expression has no way to heed the warning about it.
			d.Allow, d.Unknown = args[1:], "deny"
		case "deny":
			d.Deny = args[1:]
		default:
			d.Policies = args
		}
		return d
	})
}

func matcherName(d *caddyfile.Dispenser) string {
	if name := d.GetContextString(caddyfile.MatcherNameCtxKey); name != "" {
		return "@" + name
	}
	return ""
}

// gateMatcher is true when its gate would let the request through.
type gateMatcher struct{ gate *engine.Gate }

func (m *gateMatcher) provision(ctx caddy.Context, d engine.Directive, origin engine.Origin) error {
	app, err := attachingApp(ctx)
	if err != nil {
		return err
	}
	attached, err := attach(ctx, d, engine.Placement{Matcher: true, Label: namedMatcherLabel(ctx, origin.Matcher)})
	if err != nil {
		return err
	}
	m.gate = attached.Gate
	respond.PrepareMatcher(ctx, m.mayRefuse)
	for _, p := range attached.Policies() {
		if p.RefusesNoOne() {
			app.warnOnce(nil, fmt.Sprintf("%s refuses no one in its mode or with its action, so as a matcher it is true for every client: "+
				"to route by it, match on a policy that enforces and rejects", p))
		}
	}
	return nil
}

// mayRefuse reports early data and a banned client, which a matcher turns away.
func (m *gateMatcher) mayRefuse(r *http.Request) bool {
	event := requestEvent(r)
	return isTooEarly(r, m.gate) || m.gate.Bans(&event) && !respond.InErrorRoutes(r)
}

// MatchWithError implements [caddyhttp.RequestMatcherWithError].
func (m *gateMatcher) MatchWithError(r *http.Request) (bool, error) {
	if x := standInOf(r); x != nil {
		return x.match(m.gate), nil
	}
	if isTooEarly(r, m.gate) {
		return false, respond.FromMatcher(r, respond.TooEarly)
	}
	describe.DropForgedMarks(r)
	event := requestEvent(r)
	var buffer [engine.UsualDecisions]engine.Decision
	decisions, _ := m.gate.Decide(&event, buffer[:]) // lists hold nothing
	describe.Locations(r, decisions)
	refusal := decisions.Refusal()
	// To answer false would let a banned client past a route that turns matches
	// away. In error routes the request has failed already.
	if refusal != nil && refusal.Reason.IsBan() && !respond.InErrorRoutes(r) {
		return false, respond.FromMatcher(r, respond.To(r, refusal))
	}
	return refusal == nil, nil
}

// celLibrary makes `<kind>('arg', ...)` a function of CEL expressions.
func celLibrary(ctx caddy.Context, kind engine.Kind, directive func(args []string) engine.Directive) (cel.Library, error) {
	function := string(kind) + "_match_request_list"
	library, err := caddyhttp.CELMatcherImpl(
		string(kind), function, []*cel.Type{cel.ListType(cel.StringType)},
		func(data ref.Val) (caddyhttp.RequestMatcherWithError, error) {
			native, err := data.ConvertToNative(reflect.TypeFor[[]string]())
			if err != nil {
				return nil, err
			}
			args := native.([]string) // Caddy's macro requires at least one
			if len(args) == 1 && slices.Contains([]string{"allow", "deny", "allow_file", "deny_file"}, args[0]) {
				return nil, fmt.Errorf("%s('%s') has nothing after its verb, so it would judge everyone alike: write %[1]s('%[2]s', '<entry>', ...)", kind, args[0])
			}
			m := new(gateMatcher)
			return m, m.provision(ctx, directive(args), engine.Origin{Matcher: "expression:" + strings.Join(args, "-")})
		},
	)
	if err != nil {
		return nil, err
	}
	options := append(library.CompileOptions(), cel.ASTValidators(constantArguments{kind, function}))
	return caddyhttp.NewMatcherCELLibrary(options, library.ProgramOptions()), nil
}

// constantArguments fails the load of a call that would fail at each request.
type constantArguments struct {
	kind     engine.Kind
	function string
}

// Name implements [cel.ASTValidator].
func (c constantArguments) Name() string { return c.function }

// Validate implements [cel.ASTValidator].
func (c constantArguments) Validate(_ *cel.Env, _ cel.ValidatorConfig, tree *ast.AST, issues *cel.Issues) {
	for _, call := range ast.MatchDescendants(ast.NavigateAST(tree), ast.FunctionMatcher(c.function)) {
		args := call.AsCall().Args() // the request, and a list of what was written
		if slices.ContainsFunc(args[len(args)-1].AsList().Elements(), func(arg ast.Expr) bool { return arg.Kind() != ast.LiteralKind }) {
			issues.ReportErrorAtID(call.ID(), "%s takes no placeholders, as policies are attached at load: write each argument as a quoted string", c.kind)
		}
	}
}

type matcher interface {
	caddy.Provisioner
	caddyfile.Unmarshaler
	caddyhttp.RequestMatcherWithError
	caddyhttp.CELLibraryProducer
}

var _ = []matcher{(*MatchIPACL)(nil), (*MatchGeoACL)(nil)}
