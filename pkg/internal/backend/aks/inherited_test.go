package aks

import (
	"maps"
	"strings"
	"testing"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/backend/aks/catalog"
)

// showSystemPools makes the cluster report one system pool per argument: the emulator's own, with those fields changed.
func (r *rig) showSystemPools(changes ...object) {
	r.unroute()
	r.edit(getCluster, func(c object) {
		var pools []any
		for _, change := range changes {
			pool := object{"name": "system", "mode": "System"}
			maps.Copy(pool, change)
			pools = append(pools, pool)
		}
		properties(c)["agentPoolProfiles"] = pools
		properties(c)["networkProfile"] = object{"networkPlugin": "azure"}
	})
	r.refresh()
}

// inheritedPart is the part of a new machine's request that may come from the system pool.
func (r *rig) inheritedPart(claim string) string {
	sent := r.sent(r.put())
	r.launch(r.plain(claim))
	body := sent()
	for _, key := range []string{"tags", "nodeLabels"} {
		delete(body, key)
	}
	return encode(body)
}

func TestSystemPoolsReplaceNoNode(t *testing.T) {
	t.Parallel()
	first := object{"vnetSubnetID": subnets + "a", "podSubnetID": subnets + "pods-a", "enableEncryptionAtHost": true}
	other := func(name string) object {
		return object{
			"name": name, "vnetSubnetID": subnets + "b", "podSubnetID": subnets + "pods-b", "podIPAllocationMode": "StaticBlock",
			"enableFIPS": true, "securityProfile": object{"enableSecureBoot": true, "enableVTPM": true},
		}
	}
	for name, tc := range map[string]struct {
		pools   []object
		matched string
	}{
		"new":     {[]object{first, other("aaa")}, "True SystemPoolMatched"},
		"changed": {[]object{other("system")}, "False SystemPoolChanged"},
		"removed": {[]object{other("zzz")}, "False SystemPoolChanged"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			inBothModes(t, func(t *testing.T, mode catalog.Mode) {
				r := newRigIn(t, mode)
				r.showSystemPools(first)
				r.PinDefaults(r.class, nil)
				m, size, request := r.run(r.plain("a")), r.size(d4), r.inheritedPart("b")

				r.restart()
				r.showSystemPools(tc.pools...)
				equal(t, "drift", r.drift(m), "")
				equal(t, "size", encode(r.size(d4)), encode(size))
				equal(t, "request", r.inheritedPart("c"), request)
				r.wantCheck(v1alpha1.ConditionSystemPoolMatched, tc.matched)

				r.class.Spec.SubnetID = subnets + "b"
				equal(t, "moved on purpose", r.drift(m), "SubnetDrifted subnetID: "+subnets+"a -> "+subnets+"b")
			})
		})
	}
}

func TestDefaultsFollowTheNodesThatRunAlready(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	pool := func(name, subnet string) object {
		return object{"name": name, "vnetSubnetID": subnets + subnet, "enableFIPS": subnet == "a"}
	}
	for name, tc := range map[string]struct {
		pools  []object
		nodes  []string
		subnet string
		fips   bool
	}{
		"no nodes":                {[]object{pool("old", "a"), pool("new", "b")}, nil, "b", false},
		"a pool that sorts first": {[]object{pool("old", "a"), pool("new", "b")}, []string{"a"}, "a", true},
		"their pool has gone":     {[]object{pool("new", "b")}, []string{"a"}, "a", false},
		"in the middle of a move": {[]object{pool("old", "a"), pool("new", "b")}, []string{"a", "b", "a"}, "a", true},
	} {
		r.restart()
		r.class = &v1alpha1.AzureNodeClass{}
		r.showSystemPools(tc.pools...)
		var running []backend.Machine
		for _, subnet := range tc.nodes {
			running = append(running, backend.Machine{Build: backend.Build{Subnet: subnets + subnet}})
		}
		for _, m := range running {
			equal(t, name+": drift before the record", r.drift(m), "")
		}
		stale := r.class.DeepCopy()
		r.PinDefaults(r.class, running)
		for _, m := range running {
			equal(t, name+": drift", r.drift(m), "")
		}
		got := r.class.Status.Inherited
		if got == nil || got.SubnetID != subnets+tc.subnet || got.FIPS != tc.fips {
			t.Errorf("%s: inherited %+v", name, got)
		}
		equal(t, name+": sizes of a copy that lacks the record", encode(r.Inspect(stale).Sizes), encode(r.Inspect(r.class).Sizes))
		elsewhere := backend.Machine{Build: backend.Build{Subnet: subnets + "named-before"}}
		equal(t, name+": a subnet that the spec no longer names", strings.HasPrefix(r.drift(elsewhere), "SubnetDrifted"), true)
	}
}

func TestPodIPAllocationMode(t *testing.T) {
	t.Parallel()
	system := object{"vnetSubnetID": subnets + "a", "podSubnetID": subnets + "blocks", "podIPAllocationMode": "StaticBlock"}
	user := object{"name": "user", "mode": "User", "podSubnetID": subnets + "users", "podIPAllocationMode": "StaticBlock"}
	inBothModes(t, func(t *testing.T, mode catalog.Mode) {
		r := newRigIn(t, mode)
		for name, tc := range map[string]struct {
			spec spec
			want string
		}{
			"the system pool's subnet": {spec{}, `"StaticBlock"`},
			"a user pool's subnet":     {spec{PodSubnetID: subnets + "USERS"}, `"StaticBlock"`},
			"a new subnet":             {spec{PodSubnetID: subnets + "new"}, "null"},
			"named":                    {spec{PodSubnetID: subnets + "newer", PodIPAllocationMode: "StaticBlock"}, `"StaticBlock"`},
		} {
			r.class.Spec = tc.spec
			r.showSystemPools(system, user)
			sent := r.sent(r.put())
			r.launch(r.plain(name))
			body := sent()
			if mode == catalog.ModeMachines {
				body = body["network"].(object)
			}
			equal(t, name, encode(body["podIPAllocationMode"]), tc.want)
		}
		r.class.Spec = spec{PodIPAllocationMode: "DynamicIndividual"}
		r.wantCheck(v1alpha1.ConditionNetworkReady, "False SubnetUnsuitable")
		equal(t, "hashed settings", encode(r.Settings(r.class)), "{}")
		r.showSystemPools(object{})
		r.wantCheck(v1alpha1.ConditionNetworkReady, "False SubnetUnsuitable")
	})
}
