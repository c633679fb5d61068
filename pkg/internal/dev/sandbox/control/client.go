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

func (c *Client) Status(ctx context.Context) (status Status, err error) {
	err = c.Do(ctx, "status", nil, &status)
	return status, err
}

// Machines lists what exists on the platform, the system pool aside.
func (c *Client) Machines(ctx context.Context) (machines []azuresim.Machine, err error) {
	err = c.Do(ctx, "machines", nil, &machines)
	return machines, err
}

func (c *Client) Inject(ctx context.Context, kind string, args map[string]string) error {
	return c.Do(ctx, "fault", fault{Kind: kind, Args: args}, nil)
}

// Do sends one of the requests that NewServer lists, and decodes the answer into result unless that is nil.
func (c *Client) Do(ctx context.Context, request string, body, result any) error {
	payload, err := json.Marshal(body)
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, c.endpoint.URL+"/"+request, bytes.NewReader(payload))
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
	case result == nil, len(answer) == 0:
		return nil
	}
	return json.Unmarshal(answer, result)
}
