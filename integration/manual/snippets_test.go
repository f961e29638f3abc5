package manual_test

import (
	"errors"
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"regexp"
	"strings"
	"testing"

	// With these imports, a change to the API discards the cached result of the test.
	_ "github.com/tenure/tenure/leader"
	_ "github.com/tenure/tenure/runner/dashboard"
	_ "github.com/tenure/tenure/runner/runnertest"
	_ "github.com/tenure/tenure/semaphore"
)

// unused matches the only errors that a fragment may have.
var unused = regexp.MustCompile(`declared and not used|imported (as \w+ )?and not used`)

// A snippet is a Go block of a page, made into a file whose positions are those of the page.
type snippet struct {
	file     *ast.File
	fragment bool
}

// parseSnippet takes a block that begins with a package clause or an import as it stands. Any other block is
// statements or declarations, and is appended to the prelude, a Go file that declares what the page takes as given.
func parseSnippet(fset *token.FileSet, name string, b block, prelude string) (snippet, error) {
	text := fmt.Sprintf("\n//line %s:%d:1\n%s", name, b.line, b.text)
	parse := func(source string) (*ast.File, error) { return parser.ParseFile(fset, "", source, 0) }
	if _, err := parser.ParseFile(fset, "", text, parser.PackageClauseOnly); err == nil {
		file, err := parse(text)
		return snippet{file: file}, err
	}
	if strings.HasPrefix(b.text, "import ") {
		prelude = "package manual"
	}
	file, err := parse(prelude + "\nfunc _() error {" + text + "panic(0) }")
	if err != nil {
		if file, err := parse(prelude + text); err == nil {
			return snippet{file, true}, nil
		}
		return snippet{}, err
	}
	// Statements that return a value and an error are from a job's function, whose output may have any type.
	if wrapper := file.Decls[len(file.Decls)-1].(*ast.FuncDecl); returnsTwo(wrapper.Body) {
		results := wrapper.Type.Results
		results.List = []*ast.Field{{Type: ast.NewIdent("any")}, results.List[0]}
	}
	return snippet{file, true}, nil
}

func returnsTwo(body *ast.BlockStmt) (two bool) {
	ast.Inspect(body, func(node ast.Node) bool {
		if statement, ok := node.(*ast.ReturnStmt); ok && len(statement.Results) == 2 {
			two = true
		}
		_, nested := node.(*ast.FuncLit)
		return !nested
	})
	return two
}

// compileImports builds the packages that the snippets import, with one call of the go command.
func compileImports(t *testing.T, fset *token.FileSet, snippets []snippet) types.Importer {
	t.Helper()
	args := []string{"list", "-e", "-export", "-f", "{{.ImportPath}} {{.Export}}"}
	for _, s := range snippets {
		for _, spec := range s.file.Imports {
			args = append(args, strings.Trim(spec.Path.Value, `"`))
		}
	}
	list := exec.CommandContext(t.Context(), "go", args...)
	list.Stderr = t.Output()
	out, err := list.Output()
	if err != nil {
		t.Fatalf("go list: %v", err)
	}
	exports := map[string]string{}
	for line := range strings.Lines(string(out)) {
		name, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		exports[name] = file
	}
	return importer.ForCompiler(fset, "gc", func(name string) (io.ReadCloser, error) {
		if exports[name] == "" {
			return nil, errors.New("it does not exist, or does not build")
		}
		return os.Open(exports[name])
	})
}

// compileErrors type-checks every Go block of the pages, and every block without a language that parses as Go.
// The prelude of docs/jobs.md is testdata/docs/jobs.go.
func compileErrors(t *testing.T, pages []page) []error {
	t.Helper()
	var problems []error
	var snippets []snippet
	fset := token.NewFileSet()
	for _, p := range pages {
		name := path.Join("testdata", strings.TrimSuffix(p.path, ".md")+".go")
		prelude, err := os.ReadFile(name)
		if errors.Is(err, fs.ErrNotExist) {
			prelude = []byte("package manual")
		} else if err != nil {
			t.Fatal(err)
		}
		for _, b := range p.blocks {
			s, err := parseSnippet(fset, p.path, b, fmt.Sprintf("//line %s:1:1\n%s", name, prelude))
			switch isGo := b.language == "go" || b.language == "golang"; {
			case err == nil && (isGo || b.language == ""):
				snippets = append(snippets, s)
			case isGo:
				problems = append(problems, err)
			}
		}
	}
	imports := compileImports(t, fset, snippets)
	for _, s := range snippets {
		config := types.Config{Importer: imports, Error: func(err error) {
			if !s.fragment || !unused.MatchString(err.Error()) {
				problems = append(problems, err)
			}
		}}
		_, _ = config.Check("manual", fset, []*ast.File{s.file}, nil) // Error has seen them all
	}
	return problems
}

func TestEverySnippetCompiles(t *testing.T) {
	for _, problem := range compileErrors(t, readPages(t)) {
		t.Error(problem)
	}
}

func TestBrokenSnippetsAreFound(t *testing.T) {
	for _, c := range []struct{ block, want string }{
		{"go\nn := 1\nrunner.Nap(ctx)", "README.md:4:8: undefined: runner.Nap"},
		{"go\nerr := runner.Sleep(ctx, time.Hour)", "README.md:3:35: not enough arguments"},
		{"go\nerr := ctx.Err()\nerr := ctx.Err()", "README.md:4:5: no new variables"},
		{"go\nreturn 1, 2", "README.md:3:11: cannot use 2"},
		{"go\nif ctx != nil { ... }", "README.md:3:17: expected statement"},
		{"go\nfunc f() int { return ctx }", "README.md:3:23: cannot use ctx"},
		{"go\nimport \"github.com/tenure/tenure/walker\"", "README.md:3:8: could not import"},
		{"go\npackage main\nfunc main() { n := 1 }", "README.md:4:15: declared and not used"},
		{"go\npackage main\nvar _ = ctx", "README.md:4:9: undefined: ctx"},
		{"\nrunner.Nap(ctx)", "README.md:3:8: undefined: runner.Nap"},
	} {
		got := compileErrors(t, []page{parsePage("README.md", "# Title\n```"+c.block+"\n```\n")})
		if len(got) != 1 || !strings.HasPrefix(got[0].Error(), c.want) {
			t.Errorf("%q: got %v, want %s", c.block, got, c.want)
		}
	}
}
