package azuresim

import (
	"strings"
	"time"

	"k8s.io/utils/ptr"
)

// release is one weekly version of every node image.
type release struct {
	week int
	// broken releases give nodes that never advertise their GPUs.
	broken bool
}

func (r release) String() string {
	return time.Date(2026, time.September, 7+7*r.week, 0, 0, 0, 0, time.UTC).Format("200601.02") + ".0"
}

// imageFamilies has the Linux values of osSKU in the GA API.
var imageFamilies = map[string]struct{ effective, image string }{
	"Ubuntu":              {"Ubuntu2204", "AKSUbuntu-2204"},
	"Ubuntu2204":          {"Ubuntu2204", "AKSUbuntu-2204"},
	"Ubuntu2404":          {"Ubuntu2404", "AKSUbuntu-2404"},
	"AzureLinux":          {"AzureLinux3", "AKSAzureLinux-V3"},
	"AzureLinux3":         {"AzureLinux3", "AKSAzureLinux-V3"},
	"AzureContainerLinux": {"AzureContainerLinux", "AKSAzureContainerLinux-V3"},
	"CBLMariner":          {"CBLMariner", "AKSCBLMariner-V2"},
}

// image names the pool's image at a release, such as AKSUbuntu-2204gen2containerd-202609.07.0.
func (p *pool) image(r release) string {
	name := []string{imageFamilies[p.spec.OSSKU].image}
	for _, variant := range []struct {
		applies bool
		suffix  string
	}{
		{p.size.Gen2, "gen2"},
		{p.size.Arch == "arm64", "arm64"},
		{ptr.Deref(p.spec.EnableFIPS, false), "fips"},
		{p.spec.trustedLaunch(), "TL"},
		{strings.HasPrefix(p.spec.OSSKU, "Ubuntu"), "containerd"},
	} {
		if variant.applies {
			name = append(name, variant.suffix)
		}
	}
	return strings.Join(name, "") + "-" + r.String()
}
