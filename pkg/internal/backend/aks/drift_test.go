package aks

import (
	"net/http"
	"strings"
	"testing"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/backend/aks/catalog"
)

const (
	oldImage = "AKSUbuntu-2204gen2containerd-202609.07.0"
	newImage = "AKSUbuntu-2204gen2containerd-202609.14.0"
)

// drift refreshes the back end's data from Azure, and then returns the machine's drift as text.
func (r *rig) drift(m backend.Machine) string {
	// Ignore the errors here, because the tests expect Drift to report them.
	_, _ = r.List(r.Context())
	_ = r.tryRefresh()
	drift, err := r.Drift(r.class, m)
	if err != nil {
		return "doubt"
	}
	return strings.TrimSpace(drift.Reason + " " + drift.Detail)
}

func TestDrift(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		before, change func(*rig)
		want           string
	}{
		"nothing": {change: func(*rig) {}},
		"image":   {change: func(r *rig) { r.fault("new-image") }, want: "ImageDrifted node image: " + oldImage + " -> " + newImage},
		"minor":   {change: func(r *rig) { r.fault("new-version") }, want: "KubernetesVersionDrifted Kubernetes version: 1.34.3 -> 1.35.0"},
		"patch":   {change: func(r *rig) { r.fault("new-version", "version=1.34.10") }, want: "KubernetesVersionDrifted Kubernetes version: 1.34.3 -> 1.34.10"},
		"subnet":  {change: func(r *rig) { r.class.Spec.SubnetID = subnets + "b" }, want: "SubnetDrifted subnetID: unset -> " + subnets + "b"},
		"pod subnet": {
			func(r *rig) { r.class.Spec.PodSubnetID = subnets + "a" }, func(r *rig) { r.class.Spec.PodSubnetID = subnets + "b" },
			"SubnetDrifted podSubnetID: " + subnets + "a -> " + subnets + "b",
		},
		"subnet in other case": {func(r *rig) { r.class.Spec.SubnetID = subnets + "a" }, func(r *rig) { r.class.Spec.SubnetID = subnets + "A" }, ""},
		"default subnet named": {func(r *rig) { r.fault("system-pool", "subnetID="+subnets+"a") }, func(r *rig) { r.class.Spec.SubnetID = subnets + "a" }, ""},
		"kubelet ahead":        {func(r *rig) { r.fault("kubelet-ahead") }, func(*rig) {}, ""},
		"image ahead":          {change: func(r *rig) { r.announce("AKSUbuntu-2204gen2containerd-202608.31.0") }},
		"other image family":   {change: func(r *rig) { r.announce("AKSUbuntu-2404gen2containerd-202701.01.0") }},
		"unreadable image":     {change: func(r *rig) { r.announce("AKSUbuntu-2204gen2containerd-next") }},

		"restart in an outage": {change: func(r *rig) { r.fault("outage"); r.restart() }, want: "doubt"},
		"stale cluster":        {change: func(r *rig) { r.fault("new-version"); r.refresh(); r.fault("outage") }, want: "doubt"},
		"cluster upgrade":      {change: func(r *rig) { r.fault("new-version"); r.fault("cluster", "state=Upgrading") }, want: "doubt"},
		"no image read":        {change: func(r *rig) { r.hideImages() }, want: "doubt"},
		"stale image": {change: func(r *rig) {
			r.fault("new-image")
			r.list()
			r.refresh()
			r.hideImages()
		}, want: "doubt"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			inBothModes(t, func(t *testing.T, mode catalog.Mode) {
				r := newRigIn(t, mode)
				if tc.before != nil {
					tc.before(r)
					r.refresh()
				}
				m := r.run(r.plain("a"))
				tc.change(r)
				equal(t, "drift", r.drift(m), tc.want)
			})
		})
	}
}

func (r *rig) announce(image string) {
	r.edit(getProfile, func(profile object) { properties(profile)["latestNodeImageVersion"] = image })
	r.edit(listImages, func(page object) { page["value"] = append(page["value"].([]any), object{"fullName": image}) })
}

func (r *rig) hideImages() {
	r.route(getProfile, reply(http.StatusBadGateway, ""))
	r.route(listImages, reply(http.StatusBadGateway, ""))
}

// If AKS announces an image but does not give it to new machines, reporting drift would replace nodes forever.
func TestUndeliveredImageIsNoDrift(t *testing.T) {
	t.Parallel()
	inBothModes(t, func(t *testing.T, mode catalog.Mode) {
		r := newRigIn(t, mode)
		m := r.run(r.plain("a"))
		drifted := "ImageDrifted node image: " + oldImage + " -> " + newImage
		r.announce(newImage)
		equal(t, "once announced", r.drift(m), drifted)
		equal(t, "the replacement", r.drift(r.run(r.plain("b"))), "")

		r.fault("new-image")
		equal(t, "a machine that has the image", r.drift(r.run(r.plain("c"))), "")
		equal(t, "once a machine has it", r.drift(m), drifted)
	})
}

func TestSettingsLeaveOutWhatReplacesNoNode(t *testing.T) {
	class := &v1alpha1.AzureNodeClass{Spec: spec{
		OSSKU: "Ubuntu", NodeImageVersion: oldImage, SubnetID: subnets + "a", PodSubnetID: subnets + "b", Tags: map[string]v1alpha1.TagValue{"team": "ml"},
	}}
	before := class.DeepCopy()
	equal(t, "settings", encode(new(Backend).Settings(class)), `{"osSKU":"Ubuntu"}`)
	equal(t, "class", class, before)
}
