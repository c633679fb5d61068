package aks

import (
	"net/http"
	"testing"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/backend/aks/catalog"
)

func TestPinnedImage(t *testing.T) {
	t.Parallel()
	r := newRigIn(t, catalog.ModeMachines)
	r.fault("new-image")
	latest := r.run(r.plain("latest"))

	r.class.Spec.NodeImageVersion = oldImage
	pinned := r.run(r.plain("pinned"))
	equal(t, "image", pinned.Build.Image, oldImage)
	equal(t, "the pinned machine", r.drift(pinned), "")
	equal(t, "a machine ahead of the pin", r.drift(latest), "ImageDrifted node image: "+newImage+" -> "+oldImage)
	r.must(r.Retag(t.Context(), pinned, map[string]string{"team": "ml"}, nil))

	r.hideImages()
	equal(t, "while the latest is unknown", r.drift(pinned), "")
	r.unroute()

	r.class.Spec.NodeImageVersion = ""
	equal(t, "without the pin", r.drift(pinned), "ImageDrifted node image: "+oldImage+" -> "+newImage)
}

func TestPinThatAKSLacks(t *testing.T) {
	t.Parallel()
	r := newRigIn(t, catalog.ModeMachines)
	r.class.Spec.NodeImageVersion = newImage
	r.wantError("Launch", errOf(r.Launch(t.Context(), r.plain("a"))), "config InvalidRequest")
	equal(t, "machines", r.sim.Machines(), nil)
}

// The API specification marks nodeImageVersion as read-only, so AKS may one day ignore a pinned image.
func TestIgnoredPinStopsTheRollOut(t *testing.T) {
	t.Parallel()
	r := newRigIn(t, catalog.ModeMachines)
	r.fault("new-image")
	m := r.run(r.plain("a"))
	r.class.Spec.NodeImageVersion = oldImage
	r.edit(putMachine, func(m object) { properties(m)["nodeImageVersion"] = newImage })
	r.launch(r.plain("b"))
	equal(t, "drift", r.drift(m), "")
	r.wantCheck(v1alpha1.ConditionImageFollowed, "False PinIgnored")

	r.unroute()
	r.launch(r.plain("c"))
	equal(t, "drift once AKS follows the pin", r.drift(m), "ImageDrifted node image: "+newImage+" -> "+oldImage)
	r.wantCheck(v1alpha1.ConditionImageFollowed, "True "+v1alpha1.ConditionImageFollowed)
}

func TestPinInPoolsModeKeepsNodesAndMakesNone(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	m := r.run(r.plain("a"))
	r.class.Spec.NodeImageVersion = newImage
	equal(t, "drift", r.drift(m), "")
	r.wantCheck(v1alpha1.ConditionSizesReady, "False NoUsableSize")
}

func TestPinLeavesOutSizesThatCannotBootIt(t *testing.T) {
	t.Parallel()
	r := newRigIn(t, catalog.ModeMachines)
	for _, tc := range []struct{ pin, size, want string }{
		{oldImage, d4, ""},
		{oldImage, "Standard_D4ps_v5", "has another architecture than nodeImageVersion"},
		{"AKSUbuntu-2204gen2arm64containerd-202609.07.0", "Standard_D4ps_v5", ""},
		{"AKSUbuntu-2204gen2arm64containerd-202609.07.0", d4, "has another architecture than nodeImageVersion"},
		{"AKSUbuntu-2204containerd-202609.07.0", d4, "is of another VM generation than nodeImageVersion"},
		{"AKSUbuntu-2404gen2containerd-202609.07.0", d4, ""},
		{"AKSAzureLinux-V3gen2-202609.07.0", d4, ""},
	} {
		r.class.Spec.NodeImageVersion = tc.pin
		equal(t, tc.pin+" on "+tc.size, r.size(tc.size).Unusable, tc.want)
		if tc.want == "" {
			equal(t, "image", r.run(r.request(tc.pin, tc.size, zone2, onDemand)).Build.Image, tc.pin)
		}
	}
}

func TestImagesThatMayNotBeReadAreShown(t *testing.T) {
	t.Parallel()
	r := newRigIn(t, catalog.ModeMachines)
	m := r.run(r.plain("a"))
	r.fault("new-image")
	r.fault("forbidden", "only=compute")
	equal(t, "drift", r.drift(m), "doubt")
	r.wantCheck(v1alpha1.ConditionImageFollowed, "False AccessDenied")
}

// When launches were stopped because of a bad image, no machine runs that image. Joiner must still notice its successor.
func TestImageOfABuildWithoutAMachineIsFollowed(t *testing.T) {
	t.Parallel()
	for name, denied := range map[string]bool{"from the region's list": false, "from the system pool": true} {
		r := newRig(t)
		if denied {
			r.route(listImages, reply(http.StatusForbidden, armError("AuthorizationFailed", "")))
		}
		gone := backend.Machine{Build: backend.Build{Image: oldImage}}
		equal(t, name+": at first", r.drift(gone), "doubt")
		equal(t, name+": once read", r.drift(gone), "")
		r.fault("new-image")
		equal(t, name+": a new image", r.drift(gone), "ImageDrifted node image: "+oldImage+" -> "+newImage)
		r.wantCheck(v1alpha1.ConditionImageFollowed, "True ImageFollowed")
	}
}
