package process

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func shell(t *testing.T, log, script string) *Process {
	t.Helper()
	p, err := Start(Spec{Path: "/bin/sh", Args: []string{"-c", script}, Log: log})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(p.Kill)
	return p
}

func tempLog(t *testing.T) string { return filepath.Join(t.TempDir(), "log") }

func never(context.Context) error { return errors.New("not yet") }

func TestTerminate(t *testing.T) {
	for _, tc := range []struct {
		name, trap, want string
		grace            time.Duration
	}{
		{"clean", "exit 0", "<nil>", time.Minute},
		{"unclean", "exit 3", "exit status 3", time.Minute},
		{"deaf", "", "still running 50ms after SIGTERM", 50 * time.Millisecond},
	} {
		t.Run(tc.name, func(t *testing.T) {
			log := tempLog(t)
			p := shell(t, log, "trap '"+tc.trap+"' TERM; echo up; while :; do sleep 0.02; done")
			err := p.Until(t.Context(), func(ctx context.Context) error {
				if Tail(log, 0) == "" {
					return never(ctx)
				}
				return nil
			})
			if err != nil {
				t.Fatal(err)
			}
			if err := p.Terminate(tc.grace); !strings.Contains(fmt.Sprint(err), tc.want) || p.Running() {
				t.Errorf("got %v, running: %t; want %q", err, p.Running(), tc.want)
			}
		})
	}
}

func TestFailureQuotesOnlyItsOwnRun(t *testing.T) {
	log := tempLog(t)
	if err := shell(t, log, "echo bind: address already in use; exit 1").Failure(); !errors.Is(err, ErrPortTaken) {
		t.Errorf("the first run: got %v, want ErrPortTaken", err)
	}
	err := shell(t, log, "echo bad flag; exit 2").Until(t.Context(), func(ctx context.Context) error {
		<-ctx.Done() // a check that hangs must not hide the exit
		return ctx.Err()
	})
	if errors.Is(err, ErrPortTaken) || !strings.Contains(fmt.Sprint(err), "exit status 2") || !strings.Contains(fmt.Sprint(err), "bad flag") {
		t.Errorf("the second run: got %v", err)
	}
}

func TestUntilReportsTheLastCheck(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	err := shell(t, tempLog(t), "exec sleep 60").Until(ctx, never)
	if !errors.Is(err, context.Canceled) || !strings.Contains(err.Error(), "not yet") {
		t.Errorf("got %v", err)
	}
}

func TestNothingIsInherited(t *testing.T) {
	t.Setenv("AZURE_CLIENT_SECRET", "secret")
	if err := shell(t, tempLog(t), `test -z "$AZURE_CLIENT_SECRET"`).Wait(t.Context()); err != nil {
		t.Error(err)
	}
}

func TestTailIsBounded(t *testing.T) {
	log := tempLog(t)
	if err := os.WriteFile(log, []byte(strings.Repeat("early\n", 10000)+"last\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	if got := Tail(log, 0); !strings.HasSuffix(got, "last") || strings.Count(got, "\n  ") != tailLines {
		t.Errorf("got %q", got)
	}
}

func TestWithFreeAddrs(t *testing.T) {
	other := errors.New("other")
	for _, tc := range []struct {
		name      string
		failures  int
		err, want error
		calls     int
	}{
		{"retries a lost port", 2, ErrPortTaken, nil, 3},
		{"gives up", 99, ErrPortTaken, ErrPortTaken, portAttempts},
		{"retries nothing else", 1, other, other, 1},
	} {
		t.Run(tc.name, func(t *testing.T) {
			calls := 0
			err := WithFreeAddrs(2, func(addrs []netip.AddrPort) error {
				if addrs[0] == addrs[1] || !addrs[0].Addr().IsLoopback() {
					t.Errorf("got addresses %v", addrs)
				}
				if calls++; calls <= tc.failures {
					return tc.err
				}
				return nil
			})
			if !errors.Is(err, tc.want) || calls != tc.calls {
				t.Errorf("got %v after %d calls, want %v after %d", err, calls, tc.want, tc.calls)
			}
		})
	}
}
