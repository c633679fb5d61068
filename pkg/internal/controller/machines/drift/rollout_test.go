package drift

import (
	"testing"
	"time"

	"k8s.io/utils/clock"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
)

func built(claim, image string) backend.Machine {
	m := backendfake.Running(claim)
	m.Build = backend.Build{ClassHash: Fields{}.Hash(), Image: image}
	return m
}

func TestARolloutStopsAndResumes(t *testing.T) {
	for name, tc := range map[string]struct {
		failed   []backend.Machine
		image    string
		osSKU    string
		driftErr error
		stopped  bool
	}{
		"one failure":           {failed: []backend.Machine{built("a", "bad")}, image: "bad"},
		"one, recorded twice":   {failed: []backend.Machine{built("a", "bad"), built("a", "bad")}, image: "bad"},
		"two of different make": {failed: []backend.Machine{built("a", "worse"), built("b", "bad")}, image: "bad"},
		"two alike":             {failed: []backend.Machine{built("a", "bad"), built("b", "bad")}, image: "bad", stopped: true},
		"then another family":   {failed: []backend.Machine{built("a", "bad"), built("b", "bad"), built("c", "arm")}, image: "bad", stopped: true},
		"then a new image":      {failed: []backend.Machine{built("a", "bad"), built("b", "bad")}, image: "good"},
		"then a changed class":  {failed: []backend.Machine{built("a", "bad"), built("b", "bad")}, image: "bad", osSKU: "Ubuntu"},
		"then an outage":        {failed: []backend.Machine{built("a", "bad"), built("b", "bad")}, image: "good", driftErr: backendfake.ErrOutage, stopped: true},
	} {
		t.Run(name, func(t *testing.T) {
			fake, class := backendfake.New(clock.RealClock{}), backendfake.Class()
			fake.Turn(func(k *backendfake.Knobs) { k.Image = "bad" })
			for _, m := range tc.failed {
				RecordFailure(fake, class, m, true, "no GPU", backendfake.Epoch)
			}
			class.Spec.OSSKU = tc.osSKU
			fake.Turn(func(k *backendfake.Knobs) { k.Image, k.DriftErr = tc.image, tc.driftErr })
			found, _ := Detect(fake, class, backendfake.Claim("working"), built("working", "old"))
			if got := Stopped(fake, class); got != tc.stopped || (found.Reason == "") != tc.stopped {
				t.Errorf("stopped is %t, and a working node has the drift %q", got, found.Reason)
			}
		})
	}
}

func TestDisproves(t *testing.T) {
	for name, tc := range map[string]struct {
		failedGPU []bool
		image     string
		gpu       bool
		after     time.Duration
		want      bool
	}{
		"a later node of the same make":   {[]bool{true, true}, "bad", true, time.Second, true},
		"an earlier one":                  {[]bool{true, true}, "bad", true, -time.Second, false},
		"another image":                   {[]bool{true, true}, "old", true, time.Second, false},
		"no GPU, where only GPUs failed":  {[]bool{true, true}, "bad", false, time.Second, false},
		"no GPU, where both kinds failed": {[]bool{false, true}, "bad", false, time.Second, true},
		"nothing has failed":              {nil, "bad", true, time.Second, false},
	} {
		fake, class := backendfake.New(clock.RealClock{}), backendfake.Class()
		for i, gpu := range tc.failedGPU {
			RecordFailure(fake, class, built("ab"[i:], "bad"), gpu, "", backendfake.Epoch)
		}
		if got := Disproves(class.Status.FailedNodes, built("c", tc.image), tc.gpu, backendfake.Epoch.Add(tc.after)); got != tc.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
