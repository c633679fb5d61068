package operator

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/joiner-dev/joiner/pkg/internal/shared/kube/version"
)

// loadConfig finds the cluster to scale: in the file at path, or else where kubectl would look, or else from the pod's service account.
func loadConfig(path string) (*rest.Config, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = path
	load := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, nil).ClientConfig
	if path != "" {
		// The usual loader treats an empty file like no file, and would fall back to the pod's own cluster.
		load = func() (*rest.Config, error) {
			file, err := rules.Load()
			if err != nil {
				return nil, err
			}
			return clientcmd.NewDefaultClientConfig(*file, &clientcmd.ConfigOverrides{}).ClientConfig()
		}
	}
	config, err := load()
	switch {
	case clientcmd.IsEmptyConfig(err) && path != "":
		return nil, fmt.Errorf("--kubeconfig (KUBECONFIG) cannot be used: %s has no current context with a server", path)
	case clientcmd.IsEmptyConfig(err):
		return nil, errors.New("--kubeconfig (KUBECONFIG) is required outside a pod")
	case err != nil:
		return nil, fmt.Errorf("--kubeconfig (KUBECONFIG) cannot be used: %w", err)
	}
	config.UserAgent = "joiner/" + version.Version
	return config, nil
}

// awaitNewConfig returns once the file at path holds a usable configuration other than current, or ctx has ended.
func awaitNewConfig(ctx context.Context, path string, current *rest.Config, interval time.Duration) {
	var broken bool
	for tick := time.Tick(interval); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		next, err := loadConfig(path)
		if err != nil && !broken {
			log.FromContext(ctx).Error(err, "failed reading the kubeconfig again, keeping the old one")
		}
		if broken = err != nil; !broken && !sameAccess(current, next) {
			log.FromContext(ctx).Info("stopping, to start again with the changed kubeconfig")
			return
		}
	}
}

// sameAccess reports whether two configurations reach the same server with the same credential.
// It ignores a token that has a file of its own, because the client reads that file again by itself.
func sameAccess(a, b *rest.Config) bool {
	return a.Host == b.Host && reflect.DeepEqual(a.TLSClientConfig, b.TLSClientConfig) &&
		a.BearerTokenFile == b.BearerTokenFile && (a.BearerTokenFile != "" || a.BearerToken == b.BearerToken)
}
