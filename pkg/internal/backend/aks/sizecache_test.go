package aks

import (
	"testing"

	"github.com/samber/lo"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/backend/aks/catalog"
)

func TestSizesAreBuiltAnewOnlyIfTheyMayDiffer(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for _, step := range []struct {
		name    string
		change  func()
		rebuilt bool
	}{
		{"a launch", func() { r.launch(r.plain("a")) }, false},
		{"a new quota", func() { r.fault("quota", "size="+d4, "limit=8") }, false},
		{"a dropped size", func() { r.fault("drop-size", "size="+t4) }, true},
		{"other prices", func() { r.prices.record(catalog.PriceList{}, nil) }, true},
		{"a changed cluster", func() { r.fault("system-pool", "fips=true") }, true},
		{"an edited class", func() { r.class.Spec.MaxPods = new(int32(50)) }, true},
	} {
		before := r.Inspect(r.class).Sizes
		step.change()
		r.finish()
		r.refresh()
		equal(t, "rebuilt after "+step.name, &r.Inspect(r.class).Sizes[0] != &before[0], step.rebuilt)
	}
}

func TestKAITOLeavesALikeClassItsOfferings(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.class.Spec.Security = &v1alpha1.Security{EncryptionAtHost: new(false), FIPS: new(false), SecureBoot: new(false), VTPM: new(false)}
	zones := func() []string {
		return lo.Map(r.size(d4).Offerings, func(o backend.Offering, _ int) string { return o.Zone })
	}
	before := zones()
	r.KAITO().Inspect(nil)
	equal(t, "the zones", zones(), before)
}
