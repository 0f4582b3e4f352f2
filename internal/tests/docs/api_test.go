package docs

import (
	"go/ast"
	"go/doc"
	"go/parser"
	"go/token"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

// A user cannot import an internal package, so its names in go doc tell them nothing.
func TestGoDocShowsNoInternalName(t *testing.T) {
	for _, dir := range ownPackages {
		positions := token.NewFileSet()
		files := parsePackage(t, positions, dir)
		internal := map[*token.File]map[string]bool{}
		for _, file := range files {
			internal[positions.File(file.Pos())] = internalImports(file)
		}
		// This drops what go doc hides: unexported names and the bodies of functions.
		shown, err := doc.NewFromFiles(positions, files, path.Join(module, dir))
		if err != nil {
			t.Fatal(err)
		}
		for _, declaration := range declarations(shown) {
			ast.Inspect(declaration, func(node ast.Node) bool {
				if name, ok := node.(*ast.SelectorExpr); ok {
					if from, ok := name.X.(*ast.Ident); ok && internal[positions.File(from.Pos())][from.Name] {
						t.Errorf("%s: go doc shows %s.%s", positions.Position(from.Pos()), from.Name, name.Sel.Name)
					}
				}
				return true
			})
		}
	}
}

func parsePackage(t *testing.T, positions *token.FileSet, dir string) (files []*ast.File) {
	t.Helper()
	names, err := filepath.Glob(filepath.Join(root, dir, "*.go"))
	if err != nil || len(names) == 0 {
		t.Fatalf("%s has no Go files: %v", dir, err)
	}
	for _, name := range names {
		if strings.HasSuffix(name, "_test.go") {
			continue
		}
		file, err := parser.ParseFile(positions, name, nil, parser.ParseComments)
		if err != nil {
			t.Fatal(err)
		}
		files = append(files, file)
	}
	return files
}

// internalImports returns the names by which a file knows internal packages.
func internalImports(file *ast.File) map[string]bool {
	names := map[string]bool{}
	for _, spec := range file.Imports {
		imported, _ := strconv.Unquote(spec.Path.Value)
		name := path.Base(imported)
		if spec.Name != nil {
			name = spec.Name.Name
		}
		names[name] = strings.HasPrefix(imported, module+"/internal/")
	}
	return names
}

func declarations(p *doc.Package) (all []ast.Node) {
	add := func(constants, variables []*doc.Value, functions []*doc.Func) {
		for _, value := range append(constants, variables...) {
			all = append(all, value.Decl)
		}
		for _, function := range functions {
			all = append(all, function.Decl)
		}
	}
	add(p.Consts, p.Vars, p.Funcs)
	for _, typ := range p.Types {
		all = append(all, typ.Decl)
		add(typ.Consts, typ.Vars, append(typ.Funcs, typ.Methods...))
	}
	return all
}
