package control

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"time"

	"github.com/joiner-dev/joiner/pkg/internal/dev/azuresim"
	"github.com/joiner-dev/joiner/pkg/internal/dev/sandbox/workdir"
)

// Client sends commands to the supervisor of a running sandbox.
type Client struct {
	endpoint endpoint
}

// Connect finds the sandbox that runs in a directory.
func Connect(dir workdir.Dir) (*Client, error) {
	// Check the lock rather than the endpoint file, which a killed supervisor leaves behind.
	pid, err := dir.Holder()
	if err != nil {
		return nil, err
	}
	if pid == 0 {
		return nil, fmt.Errorf("no sandbox is running in %s: start one with \"joiner-sandbox up\"", dir)
	}
	return readEndpoint(dir)
}

func readEndpoint(dir workdir.Dir) (*Client, error) {
	data, err := os.ReadFile(endpointFile(dir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("the sandbox in %s is still starting", dir)
	}
	if err != nil {
		return nil, err
	}
	c := &Client{}
	if err := json.Unmarshal(data, &c.endpoint); err != nil {
		return nil, fmt.Errorf("reading %s: %w", endpointFile(dir), err)
	}
	return c, nil
}

func (c *Client) Status(ctx context.Context) (Status, error) {
	return get[Status](ctx, c, "/status")
}

// Machines lists what exists on the platform, the system pool aside.
func (c *Client) Machines(ctx context.Context) ([]azuresim.Machine, error) {
	return get[[]azuresim.Machine](ctx, c, "/machines")
}

// Calls counts the platform calls so far.
func (c *Client) Calls(ctx context.Context) (azuresim.Calls, error) {
	return get[azuresim.Calls](ctx, c, "/calls")
}

func (c *Client) Inject(ctx context.Context, kind string, args map[string]string) error {
	return c.do(ctx, http.MethodPost, "/faults", fault{Kind: kind, Args: args}, nil)
}

func (c *Client) ClearFaults(ctx context.Context) error {
	return c.do(ctx, http.MethodDelete, "/faults", nil, nil)
}

// StartController returns once a replica is the leader. If none is running, it starts one with args added to its flags.
func (c *Client) StartController(ctx context.Context, args ...string) error {
	return c.do(ctx, http.MethodPost, "/controller/start", args, nil)
}

// StartStandby starts a second replica with args added to its flags, and returns once it is ready to take over.
func (c *Client) StartStandby(ctx context.Context, args ...string) error {
	return c.do(ctx, http.MethodPost, "/controller/standby", args, nil)
}

// StopController sends SIGTERM, and fails unless the exit is clean.
func (c *Client) StopController(ctx context.Context) error {
	return c.do(ctx, http.MethodPost, "/controller/stop", nil, nil)
}

// KillController sends SIGKILL, and returns once the controller is dead.
func (c *Client) KillController(ctx context.Context) error {
	return c.do(ctx, http.MethodPost, "/controller/kill", nil, nil)
}

// RestartAPIServer kills the API server, waits, and returns once a new one is ready.
func (c *Client) RestartAPIServer(ctx context.Context, downtime time.Duration) error {
	return c.do(ctx, http.MethodPost, "/apiserver/restart", downtime, nil)
}

func get[T any](ctx context.Context, c *Client, path string) (T, error) {
	var result T
	err := c.do(ctx, http.MethodGet, path, nil, &result)
	return result, err
}

func (c *Client) do(ctx context.Context, method, path string, body, result any) error {
	payload, err := json.Marshal(body)
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, method, c.endpoint.URL+path, bytes.NewReader(payload))
	if err != nil {
		return err
	}
	req.Header.Set("Authorization", "Bearer "+c.endpoint.Token)
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return fmt.Errorf("the sandbox does not answer: %w", err)
	}
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	switch {
	case err != nil:
		return fmt.Errorf("reading the sandbox's answer: %w", err)
	case resp.StatusCode != http.StatusOK:
		return errors.New(string(bytes.TrimSpace(answer)))
	case result == nil:
		return nil
	}
	return json.Unmarshal(answer, result)
}
