package docs

import (
	"io/fs"
	"regexp"
	"strings"
	"testing"
)

func TestThePageOnUpgradingCoreNamesRealTestsAndFiles(t *testing.T) {
	page, err := fs.ReadFile(repository, "docs/upgrading-core.md")
	if err != nil {
		t.Fatal(err)
	}
	var tests strings.Builder
	if err := fs.WalkDir(repository, "pkg", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(name, "_test.go") {
			return err
		}
		source, err := fs.ReadFile(repository, name)
		tests.Write(source)
		return err
	}); err != nil {
		t.Fatal(err)
	}
	named := regexp.MustCompile("`(Test\\w+|[\\w/]+\\.go)`").FindAllStringSubmatch(string(page), -1)
	if len(named) == 0 {
		t.Fatal("the page names nothing")
	}
	for _, match := range named {
		name := match[1]
		if !strings.HasSuffix(name, ".go") {
			if !strings.Contains(tests.String(), "\nfunc "+name+"(") {
				t.Errorf("there is no test %s", name)
			}
			continue
		}
		if !strings.HasPrefix(name, "pkg/") {
			name = "pkg/internal/corecompat/" + name
		}
		if _, err := fs.Stat(repository, name); err != nil {
			t.Error(err)
		}
	}
}
