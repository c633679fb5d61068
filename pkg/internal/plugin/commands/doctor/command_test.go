package doctor

import (
	"errors"
	"testing"

	"github.com/joiner-dev/joiner/pkg/internal/plugin/commands/doctor/checks"
	"github.com/joiner-dev/joiner/pkg/internal/plugin/session"
)

func TestExitCodes(t *testing.T) {
	for _, tc := range []struct {
		a, b   checks.Status
		strict bool
		want   session.Exit
	}{
		{checks.Pass, checks.Skipped, true, session.ExitOK},
		{checks.Pass, checks.Warn, false, session.ExitOK},
		{checks.Pass, checks.Warn, true, session.ExitAttention},
		{checks.Warn, checks.Unknown, false, session.ExitError},
		{checks.Unknown, checks.Fail, false, session.ExitAttention},
	} {
		if got, _ := errors.AsType[session.Exit](exit([]checks.Finding{{Status: tc.a}, {Status: tc.b}}, tc.strict)); got != tc.want {
			t.Errorf("%+v: got %d", tc, int(got))
		}
	}
}
