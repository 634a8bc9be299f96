package caddyguard

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2"
)

// Caddy's download page finds a package's modules by reading its source, with
// caddyserver/moduledoc. It refuses the whole package if one breaks these rules:
//
//   - caddy.RegisterModule is given T{} or new(T), for a T of the same package.
//   - The first return statement of T's CaddyModule is a ModuleInfo literal with an ID.
//   - Every type whose ID is a string literal is registered. Any other is passed over,
//     so it must not be.

// scanned has the names of one package's registered types, and the literal ID of each type.
type scanned struct {
	registered []string
	ids        map[string]string
}

func (s *scanned) registration(t *testing.T, call *ast.CallExpr, at token.Position) {
	if function, ok := call.Fun.(*ast.SelectorExpr); !ok || function.Sel.Name != "RegisterModule" {
		return
	}
	var module ast.Expr
	switch argument := call.Args[0].(type) {
	case *ast.CompositeLit:
		module = argument.Type
	case *ast.CallExpr:
		if function, ok := argument.Fun.(*ast.Ident); ok && function.Name == "new" {
			module = argument.Args[0]
		}
	}
	if name, ok := module.(*ast.Ident); ok {
		s.registered = append(s.registered, name.Name)
	} else {
		t.Errorf("%s: register T{} or new(T)", at)
	}
}

func (s *scanned) method(t *testing.T, method *ast.FuncDecl, at token.Position) {
	receiver := method.Recv.List[0].Type
	if pointer, ok := receiver.(*ast.StarExpr); ok {
		receiver = pointer.X
	}
	name, named := receiver.(*ast.Ident)
	returned, returns := method.Body.List[0].(*ast.ReturnStmt)
	if !named || !returns {
		t.Fatalf("%s: give CaddyModule a plain receiver, and only a return statement", at)
	}
	info, ok := returned.Results[0].(*ast.CompositeLit)
	if !ok {
		t.Fatalf("%s: return a caddy.ModuleInfo literal", at)
	}
	first, ok := info.Elts[0].(*ast.KeyValueExpr)
	if !ok || first.Key.(*ast.Ident).Name != "ID" {
		t.Fatalf("%s: begin the literal with ID", at)
	}
	if literal, ok := first.Value.(*ast.BasicLit); ok {
		s.ids[name.Name], _ = strconv.Unquote(literal.Value) // the compiler has accepted it
	}
}

func TestTheRegistryCanReadEveryModule(t *testing.T) {
	files, packages := token.NewFileSet(), map[string]*scanned{}
	err := filepath.WalkDir(".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != "." && strings.HasPrefix(entry.Name(), ".") {
			return fs.SkipDir
		}
		// The modules that stand in for others in tests are imported by no release.
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") || strings.HasSuffix(filepath.Dir(path), "test") {
			return err
		}
		file, err := parser.ParseFile(files, path, nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		if packages[filepath.Dir(path)] == nil {
			packages[filepath.Dir(path)] = &scanned{ids: map[string]string{}}
		}
		for node := range ast.Preorder(file) {
			switch node := node.(type) {
			case *ast.CallExpr:
				packages[filepath.Dir(path)].registration(t, node, files.Position(node.Pos()))
			case *ast.FuncDecl:
				if node.Recv != nil && node.Name.Name == "CaddyModule" {
					packages[filepath.Dir(path)].method(t, node, files.Position(node.Pos()))
				}
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	var found []string
	for folder, s := range packages {
		if withID := slices.Sorted(maps.Keys(s.ids)); !slices.Equal(withID, slices.Sorted(slices.Values(s.registered))) {
			t.Errorf("%s registers %v, but the types with a literal ID are %v", folder, s.registered, withID)
		}
		found = slices.AppendSeq(found, maps.Values(s.ids))
	}
	for _, id := range found {
		if _, err := caddy.GetModule(id); err != nil {
			t.Errorf("importing the root package does not register %s", id)
		}
	}
	if !slices.Contains(found, "guard") || !slices.Contains(found, "layer4.handlers.rate_limit") {
		t.Errorf("found only %v", found)
	}
}
