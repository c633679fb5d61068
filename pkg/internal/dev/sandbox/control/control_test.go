package control

import (
	"context"
	"errors"
	"fmt"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/joiner-dev/joiner/pkg/internal/dev/azuresim"
	"github.com/joiner-dev/joiner/pkg/internal/dev/sandbox/workdir"
)

// recorder is a fake of everything that the Server commands, and records the calls that it gets.
type recorder struct{ seen []string }

func (r *recorder) Machines() ([]azuresim.Machine, error) {
	return []azuresim.Machine{{Name: "pool"}}, nil
}
func (r *recorder) Calls() (azuresim.Calls, error) { return azuresim.Calls{Creates: 2}, nil }
func (r *recorder) Clear() error                   { r.seen = append(r.seen, "clear"); return nil }
func (r *recorder) Kill()                          { r.seen = append(r.seen, "kill") }
func (r *recorder) Stop() error                    { return errors.New("exit status 1") }

func (r *recorder) Start(_ context.Context, args []string) error {
	r.seen = append(r.seen, fmt.Sprint("start", args))
	return nil
}

func (r *recorder) StartStandby(_ context.Context, args []string) error {
	r.seen = append(r.seen, fmt.Sprint("standby", args))
	return nil
}

func (r *recorder) RestartAPIServer(_ context.Context, downtime time.Duration) error {
	r.seen = append(r.seen, fmt.Sprint("restart ", downtime))
	return nil
}

func (r *recorder) Inject(kind string, args map[string]string) error {
	r.seen = append(r.seen, fmt.Sprint(kind, args))
	return nil
}

func serve(t *testing.T) (workdir.Dir, *Client, *recorder) {
	t.Helper()
	dir, r := workdir.Dir(t.TempDir()), &recorder{}
	server := NewServer(r, r, r, func() (Status, error) { return Status{PID: 7}, nil })
	listening := httptest.NewServer(server)
	t.Cleanup(listening.Close)
	if err := errors.Join(os.MkdirAll(dir.Run(), 0o700), server.Publish(dir, listening.URL)); err != nil {
		t.Fatal(err)
	}
	client, err := readEndpoint(dir)
	if err != nil {
		t.Fatal(err)
	}
	return dir, client, r
}

func TestRoundTrip(t *testing.T) {
	_, client, r := serve(t)
	ctx := t.Context()
	status, statusErr := client.Status(ctx)
	machines, machinesErr := client.Machines(ctx)
	var calls azuresim.Calls
	callsErr := client.Do(ctx, "calls", nil, &calls)
	if err := errors.Join(statusErr, machinesErr, callsErr,
		client.Inject(ctx, "quota", map[string]string{"limit": "4"}), client.Do(ctx, "fault/clear", nil, nil),
		client.Do(ctx, "controller/kill", nil, nil), client.Do(ctx, "controller/start", nil, nil), client.Do(ctx, "controller/standby", []string{"--a", "--b"}, nil),
		client.Do(ctx, "apiserver/restart", time.Second, nil)); err != nil {
		t.Fatal(err)
	}
	if status.PID != 7 || machines[0].Name != "pool" || calls.Creates != 2 {
		t.Errorf("got %+v, %+v, %+v", status, machines, calls)
	}
	if want := []string{"quotamap[limit:4]", "clear", "kill", "start[]", "standby[--a --b]", "restart 1s"}; !slices.Equal(r.seen, want) {
		t.Errorf("the supervisor saw %v, want %v", r.seen, want)
	}
	if err := client.Do(ctx, "controller/stop", nil, nil); fmt.Sprint(err) != "exit status 1" {
		t.Errorf("got %v, want the supervisor's error as it is", err)
	}
}

func TestWrongTokenDoesNothing(t *testing.T) {
	_, client, r := serve(t)
	for _, token := range []string{"", "other"} {
		client.endpoint.Token = token
		if err := client.Do(t.Context(), "controller/kill", nil, nil); err == nil || len(r.seen) > 0 {
			t.Errorf("with token %q: got %v, and the supervisor saw %v", token, err, r.seen)
		}
	}
}

func TestConnectIgnoresAnEndpointWithNoSupervisor(t *testing.T) {
	dir, _, _ := serve(t)
	if _, err := Connect(dir); !strings.Contains(fmt.Sprint(err), "no sandbox is running") {
		t.Errorf("got %v", err)
	}
}
