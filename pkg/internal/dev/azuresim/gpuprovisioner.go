package azuresim

// gpuProvisionerFault adds a running pool as gpu-provisioner leaves one: with KAITO's labels and taint, and no tags.
func gpuProvisionerFault(s *Sim, a *arguments) func() {
	name, size, workspace := a.values["name"], a.size(), a.name("workspace")
	if !poolName.MatchString(name) || s.pools[name] != nil || len(s.pools) >= maxPools {
		a.failf("the pool name %q must match %s, and the cluster must have room for it", name, poolName)
	}
	return func() {
		spec := poolProperties{
			Count: new(1), VMSize: size.Name, Mode: modeUser, NodeTaints: []string{"sku=gpu:NoSchedule"},
			NodeLabels: map[string]string{
				"karpenter.sh/nodepool":       "kaito",
				"kaito.sh/workspace":          workspace,
				"kaito.sh/machine-type":       "gpu",
				"kaito.sh/creation-timestamp": s.now.UTC().Format("2006-01-02T15-04-05Z"),
			},
		}
		s.setDefaults(&spec, size)
		p := s.addPool(name, spec, size, s.controlPlane())
		s.boot(p, s.addVM(p))
	}
}
