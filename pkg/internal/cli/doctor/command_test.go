package doctor

import (
	"errors"
	"testing"

	"github.com/joiner-dev/joiner/pkg/internal/cli/plugin"
	"github.com/joiner-dev/joiner/pkg/internal/doctor"
)

func TestExitCodes(t *testing.T) {
	for _, tc := range []struct {
		a, b   doctor.Status
		strict bool
		want   plugin.Exit
	}{
		{doctor.Pass, doctor.Skipped, true, plugin.ExitOK},
		{doctor.Pass, doctor.Warn, false, plugin.ExitOK},
		{doctor.Pass, doctor.Warn, true, plugin.ExitAttention},
		{doctor.Warn, doctor.Unknown, false, plugin.ExitError},
		{doctor.Unknown, doctor.Fail, false, plugin.ExitAttention},
	} {
		if got, _ := errors.AsType[plugin.Exit](exit([]doctor.Finding{{Status: tc.a}, {Status: tc.b}}, tc.strict)); got != tc.want {
			t.Errorf("%+v: got %d", tc, int(got))
		}
	}
}
