package controlplane

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"sigs.k8s.io/yaml"

	"github.com/joiner-dev/joiner/pkg/internal/dev/sandbox/kubebin"
)

func (c *ControlPlane) startScheduler() error {
	var args []string
	if c.config.SchedulerConfig != "" {
		given, err := os.ReadFile(c.config.SchedulerConfig)
		if err != nil {
			return fmt.Errorf("--scheduler-config: %w", err)
		}
		connected, err := withConnection(given, c.kubeconfigOf(kubebin.Scheduler))
		if err != nil {
			return fmt.Errorf("--scheduler-config: %w", err)
		}
		path := c.config.Dir.Run(kubebin.Scheduler + ".json")
		if err := os.WriteFile(path, connected, 0o600); err != nil {
			return err
		}
		args = append(args, "--config="+path)
	}
	_, err := c.startComponent(kubebin.Scheduler, scheduler, args...)
	return err
}

// withConnection overwrites the clientConnection of a scheduler's configuration to point at the sandbox. The
// scheduler prefers the file to its flags, and the user's file could name another cluster.
func withConnection(config []byte, kubeconfig string) ([]byte, error) {
	var fields map[string]any
	if err := yaml.Unmarshal(config, &fields); err != nil {
		return nil, err
	}
	if fields["kind"] != "KubeSchedulerConfiguration" {
		return nil, errors.New("the file is no KubeSchedulerConfiguration")
	}
	fields["clientConnection"] = map[string]any{"kubeconfig": kubeconfig, "qps": componentQPS, "burst": 2 * componentQPS}
	return json.Marshal(fields)
}
