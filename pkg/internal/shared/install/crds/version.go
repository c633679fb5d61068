package crds

import (
	"cmp"
	"regexp"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	utilversion "k8s.io/apimachinery/pkg/util/version"
	"sigs.k8s.io/karpenter/pkg/apis"

	"github.com/joiner-dev/joiner/pkg/internal/shared/kube/version"
)

const coreModule = "sigs.k8s.io/karpenter"

// sourceVersion is the version of the module that a definition comes from.
func sourceVersion(name string) string {
	if !slices.ContainsFunc(apis.CRDs, func(crd *apiextensionsv1.CustomResourceDefinition) bool { return crd.Name == name }) {
		return version.Version
	}
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, dep := range info.Deps {
			if dep.Path == coreModule {
				return cmp.Or(dep.Replace, dep).Version
			}
		}
	}
	return "dev"
}

// afterTag matches the "-N-gCOMMIT" that git describe appends to a tag. Read as a pre-release, such a version would sort before the tag.
var afterTag = regexp.MustCompile(`^(.+)-(\d+)-g[0-9a-f]+$`)

// release is a version that can be compared with others by age.
type release struct {
	tag          *utilversion.Version
	commitsAfter int
}

// parseRelease returns false for a version of unknown age: "dev", a bare commit, or Go's v0.0.0-TIME-COMMIT for a build without a tag.
func parseRelease(text string) (r release, ok bool) {
	text = strings.TrimSuffix(text, "-dirty")
	if parts := afterTag.FindStringSubmatch(text); parts != nil {
		text = parts[1]
		r.commitsAfter, _ = strconv.Atoi(parts[2])
	}
	tag, err := utilversion.ParseSemantic(text)
	r.tag = tag
	return r, err == nil && !strings.HasPrefix(text, "v0.0.0-")
}

func (r release) before(other release) bool {
	return r.tag.LessThan(other.tag) || r.tag.EqualTo(other.tag) && r.commitsAfter < other.commitsAfter
}
