// Package instancetypes is kubectl joiner instance-types. It may import plugin/session, plugin/output, shared and planning.
package instancetypes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	"github.com/spf13/cobra"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/internal/plugin/output"
	"github.com/joiner-dev/joiner/pkg/internal/plugin/session"
	"github.com/joiner-dev/joiner/pkg/internal/shared/snapshot"
)

type options struct {
	filter
	pools  []string
	class  string
	format output.Format
}

func NewCommand(env *session.Env) *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:   "instance-types [NODEPOOL...]",
		Short: "List the sizes that pools can use, with prices, zones and quota",
		Long: `List the sizes that NodePools can use, the cheapest first, with their prices, zones and quota.

ROOM is how many more machines the quotas allow, and QUOTA is the one that runs out first.
On libvirt a zone is a host, and its quotas are the host's CPUs, memory and GPUs.
With --nodeclass, or while there is no NodePool, it lists all that a NodeClass has.`,
		Example: `  kubectl joiner instance-types --gpu a100,h100
  kubectl joiner instance-types training --available -o wide`,
		Args:              cobra.ArbitraryArgs,
		ValidArgsFunction: env.Complete(session.NodePools),
		RunE: func(cmd *cobra.Command, args []string) error {
			if o.pools = lo.Uniq(append(o.pools, args...)); len(o.pools) > 0 && o.class != "" {
				return session.Usagef("name either NodePools or a NodeClass")
			}
			if err := o.validate(); err != nil {
				return err
			}
			return o.run(cmd.Context(), env)
		},
	}
	o.format.AddFlag(cmd)
	o.addFlags(cmd)
	cmd.Flags().StringSliceVar(&o.pools, "nodepool", nil, "Only these NodePools, as with arguments")
	cmd.Flags().StringVar(&o.class, "nodeclass", "", "List the sizes of this NodeClass, whatever NodePools allow")
	// This fails only for a flag that does not exist.
	_ = cmd.RegisterFlagCompletionFunc("nodepool", env.Complete(session.NodePools))
	return cmd
}

func (o *options) run(ctx context.Context, env *session.Env) error {
	s, err := env.Snapshot(ctx)
	if err != nil {
		return err
	}
	pools, err := o.choosePools(ctx, env, s)
	if err != nil {
		return err
	}
	report := Report{InstanceTypes: []InstanceType{}}
	var errs []error
	var models []string
	for _, pool := range pools {
		class, err := s.Class(pool.Spec.Template.Spec.NodeClassRef)
		if err != nil {
			errs = append(errs, lo.Ternary(pool.Name == "", err, fmt.Errorf("NodePool %s: %w", pool.Name, err)))
			continue
		}
		report.InstanceTypes = append(report.InstanceTypes, list(&pool, class, o.filter)...)
		if len(report.InstanceTypes) == 0 && len(o.gpus) > 0 {
			models = append(models, lo.Map(list(&pool, class, filter{gpus: []string{anyGPU}}), func(t InstanceType, _ int) string { return t.GPU.Model })...)
		}
	}
	if len(errs) == len(pools) {
		return errors.Join(errs...)
	}
	for _, err := range errs {
		env.Warn(err.Error())
	}

	switch {
	case o.format.Structured():
		return o.format.Encode(env.Out, report)
	case len(report.InstanceTypes) > 0:
		return write(env.Printer(), o.format, report, env.Clock.Now())
	}
	p := output.NewPrinter(env.ErrOut)
	p.Linef("No size matches.")
	if models = lo.Uniq(lo.Compact(models)); len(models) > 0 {
		p.Linef("The GPU models are %s.", strings.Join(slices.Sorted(slices.Values(models)), ", "))
	}
	return nil
}

// choosePools returns at least one pool to list. To list a whole NodeClass, it makes up a pool without a name or requirements.
func (o *options) choosePools(ctx context.Context, env *session.Env, s *snapshot.Snapshot) ([]karpv1.NodePool, error) {
	if o.class == "" {
		pools, err := session.ListNodePools(ctx, env.Kube)
		if err != nil {
			return nil, err
		}
		names := lo.Map(pools, func(p karpv1.NodePool, _ int) string { return p.Name })
		if missing := lo.Without(o.pools, names...); len(missing) > 0 {
			return nil, fmt.Errorf("there is no NodePool %q; the cluster has %s", missing[0], lo.CoalesceOrEmpty(strings.Join(names, ", "), "none"))
		}
		if len(pools) > 0 {
			return lo.Filter(pools, func(p karpv1.NodePool, _ int) bool { return allows(o.pools, p.Name) }), nil
		}
	}
	var pools []karpv1.NodePool
	for _, p := range s.Platforms {
		for _, class := range p.Classes {
			if o.class == "" || o.class == class.Name {
				var pool karpv1.NodePool
				pool.Spec.Template.Spec.NodeClassRef = &karpv1.NodeClassReference{Group: p.ClassKind.Group, Kind: p.ClassKind.Kind, Name: class.Name}
				pools = append(pools, pool)
			}
		}
	}
	if len(pools) == 0 && o.class != "" {
		return nil, fmt.Errorf("the controller has published no NodeClass %q", o.class)
	} else if len(pools) == 0 {
		return nil, errors.New("sizes depend on a NodeClass, and the cluster has none")
	}
	return pools, nil
}
