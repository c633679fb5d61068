package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"sigs.k8s.io/yaml"
)

func helm(ctx context.Context, args ...string) *exec.Cmd {
	return exec.CommandContext(ctx, cmp.Or(os.Getenv("HELM"), "helm"), args...)
}

// chart returns the files that Helm packages. They are packed again, because Helm's archive has the times of the checkout.
func (r release) chart(ctx context.Context) ([]file, error) {
	dir, err := os.MkdirTemp("", "joiner-chart-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	pack := helm(ctx, "package", chartDir, "--version", r.version, "--app-version", r.version, "--destination", dir)
	if output, err := pack.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("packaging the chart: %w\n%s", err, output)
	}
	archive, err := os.Open(filepath.Join(dir, "joiner-"+r.version+".tgz"))
	if err != nil {
		return nil, err
	}
	defer archive.Close()
	return readTarGz(archive)
}

// chartImage is the image that the packaged chart runs by default.
func (r release) chartImage() (string, error) {
	path := filepath.Join(chartDir, "values.yaml")
	data, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	var values struct{ Image struct{ Repository string } }
	if err := yaml.Unmarshal(data, &values); err != nil {
		return "", fmt.Errorf("reading %s: %w", path, err)
	}
	return values.Image.Repository + ":" + r.version, nil
}
