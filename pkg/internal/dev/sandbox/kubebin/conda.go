package kubebin

import (
	"context"
	"os"
	"os/exec"

	"github.com/joiner-dev/joiner/pkg/internal/dev/sandbox/process"
)

// condaSources returns a source that installs from conda-forge for each of micromamba and conda that is on the PATH.
func condaSources() []source {
	var sources []source
	for _, installer := range []string{"micromamba", "conda"} {
		path, err := exec.LookPath(installer)
		if err != nil {
			continue
		}
		sources = append(sources, source{
			name:    "conda-forge (" + installer + ")",
			install: func(ctx context.Context, prefix string) error { return condaCreate(ctx, path, prefix) },
		})
	}
	return sources
}

func condaCreate(ctx context.Context, installer, prefix string) error {
	log := prefix + ".log"
	p, err := process.Start(process.Spec{
		Path: installer,
		Args: []string{
			"create", "--yes", "--quiet", "--prefix", prefix,
			"--override-channels", "--channel", "conda-forge",
			"kubernetes-server=" + Version, "kubernetes-client=" + Version,
		},
		Env: os.Environ(),
		Log: log,
	})
	if err != nil {
		return err
	}
	if err := p.Wait(ctx); err != nil {
		return err
	}
	return os.Remove(log)
}
