// Package session holds what the commands of kubectl joiner have in common: streams, the cluster and exit codes.
// It may import plugin/output and shared.
package session

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/joiner-dev/joiner/pkg/internal/plugin/output"
	"github.com/joiner-dev/joiner/pkg/internal/shared/kube/version"
)

// defaultTimeout keeps a server that never answers from hanging a script.
const defaultTimeout = time.Minute

// ErrNoCluster means that no kubeconfig or flag names a cluster.
var ErrNoCluster = errors.New("no cluster is configured; set KUBECONFIG, or pass --kubeconfig")

// Env is what a command works with. Tests replace Clock and Kube.
type Env struct {
	genericiooptions.IOStreams
	Clock clock.WithTicker
	// Kube is nil until Client has made it.
	Kube client.Client

	flags           *genericclioptions.ConfigFlags
	joinerNamespace string
}

// NewEnv returns an Env that has not connected yet.
func NewEnv(streams genericiooptions.IOStreams) *Env {
	flags := genericclioptions.NewConfigFlags(true)
	// Nothing is cached on disk.
	flags.CacheDir = nil
	return &Env{IOStreams: streams, Clock: clock.RealClock{}, flags: flags}
}

// AddFlags gives the root command kubectl's usual flags, and --joiner-namespace.
func (e *Env) AddFlags(root *cobra.Command) {
	e.flags.AddFlags(root.PersistentFlags())
	root.PersistentFlags().StringVar(&e.joinerNamespace, "joiner-namespace", "", "The namespace of Joiner's controller. By default it is looked for")
	e.completeFlags(root)
}

// Config returns the connection that the flags and the kubeconfig describe, or ErrNoCluster.
func (e *Env) Config() (*rest.Config, error) {
	raw, err := e.flags.ToRawKubeConfigLoader().RawConfig()
	if err != nil {
		return nil, fmt.Errorf("reading the kubeconfig: %w", err)
	}
	config, err := e.flags.ToRESTConfig()
	// When nothing names a cluster, kubectl's loader falls back to a server on localhost.
	unnamed := raw.CurrentContext == "" && *e.flags.Context == "" && *e.flags.ClusterName == "" && *e.flags.APIServer == ""
	if clientcmd.IsEmptyConfig(err) || err == nil && unnamed && config.Host == clientcmd.ClusterDefaults.Server {
		return nil, ErrNoCluster
	} else if err != nil {
		return nil, fmt.Errorf("reading the kubeconfig: %w", err)
	}
	config.UserAgent = "kubectl-joiner/" + version.Version
	config.QPS, config.Burst = 50, 300
	config.WarningHandler = rest.NoWarnings{}
	if config.Timeout == 0 {
		config.Timeout = defaultTimeout
	}
	return config, nil
}

// Client returns a client without a cache, or ErrNoCluster. It does not call the server.
func (e *Env) Client() (client.Client, error) {
	if e.Kube != nil {
		return e.Kube, nil
	}
	config, err := e.Config()
	if err != nil {
		return nil, err
	}
	e.Kube, err = client.New(config, client.Options{})
	return e.Kube, err
}

// Namespace is that of --namespace, or else of the context, or else "default".
func (e *Env) Namespace() string {
	if *e.flags.Namespace != "" {
		return *e.flags.Namespace
	}
	// An error is ignored here, because Env.Client reports a kubeconfig that cannot be read.
	if namespace, _, err := e.flags.ToRawKubeConfigLoader().Namespace(); err == nil && namespace != "" {
		return namespace
	}
	return "default"
}

// Printer writes to standard output.
func (e *Env) Printer() *output.Printer { return output.NewPrinter(e.Out) }

// Warn writes one line to standard error for each message.
func (e *Env) Warn(messages ...string) {
	p := output.NewPrinter(e.ErrOut)
	for _, message := range messages {
		p.Line(output.Yellow("Warning:"), output.Plain(message))
	}
}
