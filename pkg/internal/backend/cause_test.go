package backend

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var oneOClock = time.Date(2030, 1, 1, 1, 0, 0, 0, time.UTC)

// Claims that earlier releases gave up have these texts.
func TestLaunchFailureKeepsItsStoredForm(t *testing.T) {
	for stored, want := range map[string]Cause{
		"InitializationTimeout: no GPU":                  {Reason: "InitializationTimeout", Detail: "no GPU"},
		"QuotaExceeded: no room for gpu: 0 of 0; ask us": {Reason: "QuotaExceeded", Detail: "no room for gpu: 0 of 0", Remedy: "ask us"},
		"SoldOut: Azure has no gpu; wait (Failed: none (in 1); sorry); next try after 2030-01-01T01:00:00Z": {
			Reason: "SoldOut", Detail: "Azure has no gpu", Remedy: "wait", Reply: "Failed: none (in 1); sorry", Until: oneOClock,
		},
		"HostRefused: no (really); next try after lunch": {Reason: "HostRefused", Detail: "no (really)", Remedy: "next try after lunch"},
	} {
		read, written := &metav1.ObjectMeta{Annotations: map[string]string{"joiner.dev/launch-failure": stored}}, &metav1.ObjectMeta{}
		if LaunchFailure(written) != nil {
			t.Error("a new claim has a failure")
		}
		SetLaunchFailure(written, &want)
		if diff := cmp.Diff(&want, LaunchFailure(read)) + cmp.Diff(read, written); diff != "" {
			t.Errorf("%s: %s", stored, diff)
		}
	}
}

func TestCauseKeepsItsFormInTheSnapshot(t *testing.T) {
	const stored = `{"Reason":"SoldOut","Message":"none; wait (no); next try after 2030-01-01T01:00:00Z","Passing":true}`
	written, err := json.Marshal(Cause{Reason: "SoldOut", Detail: "none", Remedy: "wait", Reply: "no", Until: oneOClock, Temporary: true})
	if err != nil || string(written) != stored {
		t.Errorf("wrote %s, %v", written, err)
	}
	var read Cause
	err = json.Unmarshal([]byte(stored), &read)
	if want := (Cause{Reason: "SoldOut", Detail: "none; wait (no)", Until: oneOClock, Temporary: true}); err != nil || read != want {
		t.Errorf("read %#v, %v", read, err)
	}
}
