package controlplane

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/restmapper"
)

// installCRDs creates the CRDs, and waits until discovery lists them all. That happens later than their Established condition.
func (c *ControlPlane) installCRDs(ctx context.Context) error {
	var kinds []schema.GroupKind
	for _, crd := range c.config.CRDs {
		if err := c.Client.Create(ctx, crd.DeepCopy()); err != nil {
			return fmt.Errorf("installing CRD %s: %w", crd.Name, err)
		}
		kinds = append(kinds, schema.GroupKind{Group: crd.Spec.Group, Kind: crd.Spec.Names.Kind})
	}
	api, err := discovery.NewDiscoveryClientForConfig(c.Config(Platform))
	if err != nil {
		return err
	}
	return c.apiServer.Until(ctx, func(context.Context) error {
		groups, err := restmapper.GetAPIGroupResources(api)
		if err != nil {
			return err
		}
		mapper := restmapper.NewDiscoveryRESTMapper(groups)
		kinds = slices.DeleteFunc(kinds, func(kind schema.GroupKind) bool {
			_, err := mapper.RESTMapping(kind)
			return err == nil
		})
		if len(kinds) > 0 {
			return fmt.Errorf("%v are not served", kinds)
		}
		return nil
	})
}
