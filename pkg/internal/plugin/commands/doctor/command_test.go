package doctor

import (
	"errors"
	"testing"

	"github.com/joiner-dev/joiner/pkg/internal/plugin/session"
)

func TestExitCodes(t *testing.T) {
	for _, tc := range []struct {
		a, b   Status
		strict bool
		want   session.Exit
	}{
		{Pass, Skipped, true, session.ExitOK},
		{Pass, Warn, false, session.ExitOK},
		{Pass, Warn, true, session.ExitAttention},
		{Warn, Unknown, false, session.ExitError},
		{Unknown, Fail, false, session.ExitAttention},
	} {
		if got, _ := errors.AsType[session.Exit](exit([]Finding{{Status: tc.a}, {Status: tc.b}}, tc.strict)); got != tc.want {
			t.Errorf("%+v: got %d", tc, int(got))
		}
	}
}
