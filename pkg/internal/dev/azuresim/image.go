package azuresim

import (
	"net/http"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/utils/ptr"

	"github.com/joiner-dev/joiner/pkg/internal/dev/azuresim/catalog"
)

// release is one weekly release of the node images. All images are released together.
type release struct {
	week int
	// broken releases give nodes that never advertise their GPUs.
	broken bool
}

func (r release) String() string {
	return time.Date(2026, time.September, 7+7*r.week, 0, 0, 0, 0, time.UTC).Format("200601.02") + ".0"
}

const (
	ubuntu     = "Ubuntu"
	ubuntu2204 = "Ubuntu2204"
	ubuntu2404 = "Ubuntu2404"
	azureLinux = "AzureLinux"
)

// imageFamilies has the Linux values of osSKU in the GA API.
var imageFamilies = map[string]struct{ family, effective, image string }{
	ubuntu:                {ubuntu, ubuntu2204, "AKSUbuntu-2204"},
	ubuntu2204:            {ubuntu, ubuntu2204, "AKSUbuntu-2204"},
	ubuntu2404:            {ubuntu, ubuntu2404, "AKSUbuntu-2404"},
	azureLinux:            {azureLinux, "AzureLinux3", "AKSAzureLinux-V3"},
	"AzureLinux3":         {azureLinux, "AzureLinux3", "AKSAzureLinux-V3"},
	"AzureContainerLinux": {"AzureContainerLinux", "AzureContainerLinux", "AKSAzureContainerLinux-V3"},
	"CBLMariner":          {"CBLMariner", "CBLMariner", "AKSCBLMariner-V2"},
}

// effectiveOS resolves an osSKU to an OS version. From Kubernetes 1.35, plain Ubuntu means 24.04, except with FIPS, which 24.04 lacks.
func effectiveOS(spec *poolProperties, kubernetes *version.Version) string {
	if spec.OSSKU == ubuntu && kubernetes.Minor() >= 35 && !ptr.Deref(spec.EnableFIPS, false) {
		return ubuntu2404
	}
	return imageFamilies[spec.OSSKU].effective
}

func (s *Sim) latestRelease() release { return s.releases[len(s.releases)-1] }

// resolveImage returns the release of the image that the spec pins, or the latest release if it pins none.
func (s *Sim) resolveImage(spec *poolProperties, size *catalog.Size, kubernetes *version.Version) (release, *reply) {
	for _, r := range slices.Backward(s.releases) {
		if spec.NodeImageVersion == "" || spec.NodeImageVersion == imageName(spec, size, kubernetes, r) {
			return r, nil
		}
	}
	return release{}, invalid("nodeImageVersion", "The node image version %q is not available for this machine. The latest is %s.",
		spec.NodeImageVersion, imageName(spec, size, kubernetes, s.latestRelease()))
}

func (p *pool) image(r release) string { return imageName(&p.spec, p.size, p.version, r) }

// imageName names an image at a release, such as AKSUbuntu-2204gen2containerd-202609.07.0.
func imageName(spec *poolProperties, size *catalog.Size, kubernetes *version.Version, r release) string {
	name := []string{imageFamilies[effectiveOS(spec, kubernetes)].image}
	for _, variant := range []struct {
		applies bool
		suffix  string
	}{
		{size.Gen2, "gen2"},
		{size.Arch == "arm64", "arm64"},
		{ptr.Deref(spec.EnableFIPS, false), "fips"},
		{spec.trustedLaunch(), "TL"},
		{strings.HasPrefix(spec.OSSKU, ubuntu), "containerd"},
	} {
		if variant.applies {
			name = append(name, variant.suffix)
		}
	}
	return strings.Join(name, "") + "-" + r.String()
}

type nodeImageVersion struct {
	OS       string `json:"os"`
	SKU      string `json:"sku"`
	Version  string `json:"version"`
	FullName string `json:"fullName"`
}

// listNodeImageVersions lists the latest release of every image. It omits earlier releases, although a machine can still pin them.
func (s *Sim) listNodeImageVersions(*request) *reply {
	// AKS's real list also has images for other platforms, and one with an older version format. Clients must skip both.
	names := sets.New("AKSUbuntuEdgeZone-2204gen2containerd-202411.12.0", "AKSUbuntu-2204gen2containerd-2022.10.03")
	for osSKU := range imageFamilies {
		for _, size := range []*catalog.Size{{}, {Gen2: true}, {Gen2: true, Arch: "arm64"}} {
			for _, fips := range []bool{false, true} {
				for _, trusted := range []bool{false, size.Gen2} {
					spec := &poolProperties{OSSKU: osSKU, EnableFIPS: &fips, SecurityProfile: &securityProfile{EnableVTPM: trusted}}
					names.Insert(imageName(spec, size, s.controlPlane(), s.latestRelease()))
				}
			}
		}
	}
	var images []nodeImageVersion
	for _, name := range sets.List(names) {
		parts := strings.Split(name, "-")
		images = append(images, nodeImageVersion{OS: parts[0], SKU: parts[1], Version: parts[2], FullName: name})
	}
	return jsonReply(http.StatusOK, list[nodeImageVersion]{Value: images})
}
