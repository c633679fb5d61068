package chaos

import (
	"bytes"
	"encoding/json"
	"errors"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	h "github.com/joiner-dev/joiner/test/internal/harness"
)

// This test fails as soon as a planted bug no longer compiles against the source, without building the overlay. It type-checks
// only the sabotaged packages, against the export data of their imports, so it takes seconds once the controller is built.
func TestSabotagesStillApply(t *testing.T) {
	sources := sabotagedSources(t)
	var dirs []string
	for path := range sources {
		dirs = append(dirs, filepath.Dir(path))
	}
	packages := listPackages(t, dirs)
	positions := token.NewFileSet()
	config := types.Config{
		Error:    func(err error) { t.Error(err) },
		Importer: importer.ForCompiler(positions, "gc", func(path string) (io.ReadCloser, error) { return os.Open(packages[path].Export) }),
	}
	for _, path := range slices.Sorted(maps.Keys(packages)) {
		pkg := packages[path]
		if !slices.Contains(dirs, pkg.Dir) {
			continue
		}
		var files []*ast.File
		for _, name := range append(pkg.GoFiles, accompliceFile) {
			var source any // Nil makes the parser read the file.
			if text, changed := sources[filepath.Join(pkg.Dir, name)]; changed {
				source = text
			}
			file, err := parser.ParseFile(positions, filepath.Join(pkg.Dir, name), source, parser.SkipObjectResolution)
			if err != nil {
				t.Fatal(err)
			}
			files = append(files, file)
		}
		_, _ = config.Check(path, positions, files, nil) // Each error has been reported.
	}
}

type listedPackage struct {
	ImportPath, Dir, Export string
	GoFiles                 []string
}

// listPackages returns the packages in some folders and all that they import, by their paths.
func listPackages(t *testing.T, dirs []string) map[string]listedPackage {
	list := exec.CommandContext(t.Context(), "go", append([]string{"list", "-export", "-deps", "-json=ImportPath,Dir,Export,GoFiles"}, dirs...)...)
	list.Dir, list.Stderr = h.Root(t), os.Stderr
	out, err := list.Output()
	if err != nil {
		t.Fatal(err)
	}
	packages := map[string]listedPackage{}
	for decoder := json.NewDecoder(bytes.NewReader(out)); ; {
		var pkg listedPackage
		if err := decoder.Decode(&pkg); errors.Is(err, io.EOF) {
			return packages
		} else if err != nil {
			t.Fatal(err)
		}
		packages[pkg.ImportPath] = pkg
	}
}
