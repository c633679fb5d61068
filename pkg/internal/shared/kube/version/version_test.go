package version

import (
	"runtime/debug"
	"testing"
)

func TestRecorded(t *testing.T) {
	for module, want := range map[string]string{
		"v1.2.3": "v1.2.3",
		"v0.0.0-20260102030405-0123456789ab+dirty": "v0.0.0-20260102030405-0123456789ab+dirty",
		"(devel)": "dev",
		"":        "dev",
	} {
		if got := recorded(&debug.BuildInfo{Main: debug.Module{Version: module}}); got != want {
			t.Errorf("module version %q gives %q, want %q", module, got, want)
		}
	}
	if got := recorded(nil); got != "dev" {
		t.Errorf("no build information gives %q, want dev", got)
	}
}
