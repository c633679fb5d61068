package manifest

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/samber/lo"
)

const kustomizeGroup = "kustomize.config.k8s.io"

var kustomizationNames = []string{"kustomization.yaml", "kustomization.yml", "Kustomization"}

func isKustomization(file string) bool {
	return slices.Contains(kustomizationNames, filepath.Base(file))
}

// skipKustomization records that the file being read is a kustomization, which plan does not apply.
func (r *reader) skipKustomization(line int) {
	dir := lo.Ternary(r.file == stdinName, "DIR", filepath.Dir(r.file))
	r.set.Skipped = append(r.set.Skipped, Skipped{
		APIVersion: kustomizeGroup + "/v1beta1", Kind: "Kustomization", Name: dir, Source: r.source(line), Advice: kustomizeAdvice(dir),
	})
}

// adviseKustomize adds advice to a file's error if one of the folders has a kustomization.
// The file is then likely to be a patch, which is not a complete object.
func adviseKustomize(err error, dirs ...string) error {
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, dir := range dirs {
		for _, name := range kustomizationNames {
			if _, missing := os.Stat(filepath.Join(dir, name)); missing == nil {
				return fmt.Errorf("%w\n%s is not applied; %s", err, filepath.Join(dir, name), kustomizeAdvice(dir))
			}
		}
	}
	return err
}

func kustomizeAdvice(dir string) string {
	return "for its resources, replicas and patches, run: kubectl kustomize " + dir + " | kubectl joiner plan -f -"
}
