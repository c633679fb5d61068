package azuresim

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// The values of a Network's fields.
const (
	// PluginOverlay is Azure CNI with an overlay, and PluginAzure is Azure CNI with pods on the nodes' subnet.
	PluginOverlay = "overlay"
	PluginAzure   = "azure"
	PluginKubenet = "kubenet"

	DataplaneAzure  = "azure"
	DataplaneCilium = "cilium"
)

const (
	ciliumTaintKey = "node.cilium.io/agent-not-ready"
	// defaultAgentDelay is the time from Ready until Cilium's agent runs, or until kubenet has routes.
	defaultAgentDelay = 2 * time.Second

	dynamicIndividual = "DynamicIndividual"
	staticBlock       = "StaticBlock"

	// managedSubnet stands for the subnet that AKS creates. Its ID, as node labels show it, has the cluster's resource
	// group rather than the node resource group.
	managedSubnet = "/subscriptions/" + SubscriptionID + "/resourceGroups/" + ResourceGroup +
		"/providers/Microsoft.Network/virtualNetworks/aks-vnet-20481024/subnets/aks-subnet"
)

// Network describes the cluster's network. The zero value is an overlay on Azure's data plane, without a policy engine.
type Network struct {
	Plugin, Dataplane string
	// Policy is the engine for network policies: azure, calico or cilium. The Cilium data plane implies its own.
	Policy string
}

// withDefaults fills in the defaults, and refuses combinations with which AKS cannot create a cluster.
func (n Network) withDefaults() (Network, error) {
	n.Plugin, n.Dataplane = cmp.Or(n.Plugin, PluginOverlay), cmp.Or(n.Dataplane, DataplaneAzure)
	cilium := n.Dataplane == DataplaneCilium
	if cilium {
		n.Policy = cmp.Or(n.Policy, DataplaneCilium)
	}
	switch {
	case !slices.Contains([]string{PluginOverlay, PluginAzure, PluginKubenet}, n.Plugin):
		return n, fmt.Errorf("the network plug-in is %q, want overlay, azure or kubenet", n.Plugin)
	case !cilium && n.Dataplane != DataplaneAzure:
		return n, fmt.Errorf("the network data plane is %q, want azure or cilium", n.Dataplane)
	case !slices.Contains([]string{"", "azure", "calico", DataplaneCilium}, n.Policy):
		return n, fmt.Errorf("the network policy is %q, want azure, calico or cilium", n.Policy)
	case cilium != (n.Policy == DataplaneCilium), n.Plugin == PluginKubenet && (cilium || n.Policy == "azure"):
		return n, fmt.Errorf("AKS has no cluster with the plug-in %s, the data plane %s and the policy %s", n.Plugin, n.Dataplane, n.Policy)
	}
	return n, nil
}

// plugin returns the network plug-in. If a fault gave a system pool a pod subnet, it returns PluginAzure, the only one that allows it.
func (s *Sim) plugin() string {
	for _, p := range s.pools {
		if p.spec.Mode == modeSystem && s.settings(p).PodSubnetID != "" {
			return PluginAzure
		}
	}
	return s.network.Plugin
}

type networkProfile struct {
	NetworkPlugin     string `json:"networkPlugin"`
	NetworkPluginMode string `json:"networkPluginMode,omitempty"`
	NetworkDataplane  string `json:"networkDataplane,omitempty"`
	NetworkPolicy     string `json:"networkPolicy"`
	PodCIDR           string `json:"podCidr,omitempty"`
	ServiceCIDR       string `json:"serviceCidr"`
}

func (s *Sim) networkProfile() networkProfile {
	profile := networkProfile{
		NetworkPlugin: PluginAzure, NetworkDataplane: s.network.Dataplane, NetworkPolicy: cmp.Or(s.network.Policy, "none"),
		PodCIDR: "10.244.0.0/16", ServiceCIDR: "10.0.0.0/16",
	}
	switch s.plugin() {
	case PluginOverlay:
		profile.NetworkPluginMode = PluginOverlay
	case PluginKubenet:
		profile.NetworkPlugin, profile.NetworkDataplane = PluginKubenet, ""
	default:
		profile.PodCIDR = ""
	}
	return profile
}

func (s *Sim) defaultMaxPods(spec *poolProperties) int {
	switch plugin := s.plugin(); {
	case spec.PodSubnetID != "", plugin == PluginKubenet:
		return 110
	case plugin == PluginAzure:
		return 30
	default:
		return 250
	}
}

// nodeSubnet returns the pool's subnet, or else the first system pool's, or else the subnet that AKS manages.
func (s *Sim) nodeSubnet(p *pool) string {
	var first string
	if system := s.pools[SystemPool]; system != nil {
		first = s.settings(system).VnetSubnetID
	}
	return cmp.Or(p.spec.VnetSubnetID, first, managedSubnet)
}

// checkPodSubnet refuses an allocation mode without a pod subnet, or one that differs from that of other pools on the subnet.
func (s *Sim) checkPodSubnet(spec *poolProperties) *reply {
	if spec.PodSubnetID == "" {
		if spec.PodIPAllocationMode != "" {
			return invalid("podIPAllocationMode", "podIPAllocationMode must be used with podSubnetID.")
		}
		return nil
	}
	for p := range s.all {
		if other := s.settings(p); strings.EqualFold(other.PodSubnetID, spec.PodSubnetID) && other.PodIPAllocationMode != spec.PodIPAllocationMode {
			return invalid("podIPAllocationMode", "The pod subnet is used with the allocation mode %s, and cannot also be used with %s.",
				other.PodIPAllocationMode, spec.PodIPAllocationMode)
		}
	}
	return nil
}

// networkFailure implements the fault vnet-race: a scale set's create fails while another create is changing the virtual network.
func (s *Sim) networkFailure(p *pool) *errorDetail {
	if !s.faults.vnetRace || p.isMachine() || p.state != stateCreating {
		return nil
	}
	for _, other := range s.pools {
		if other != p && other.state == stateCreating && len(other.vms) > 0 {
			return detail("SetVNetOwnershipFailed", "Set virtual network ownership failed. Code: VirtualNetworkNotInSucceededState. "+
				"The virtual network is in the state Updating, and not Succeeded.")
		}
	}
	return nil
}

// reportNetwork adds the taints and conditions that a node has before and after its network starts to work.
func (s *Sim) reportNetwork(v *vm, node *VM) {
	starting := s.now.Before(v.networkReady)
	switch cilium := s.network.Dataplane == DataplaneCilium; {
	case cilium && !starting:
		node.RemovedTaintKey = ciliumTaintKey
	case cilium:
		if !slices.ContainsFunc(node.InitializationTaints, func(t corev1.Taint) bool { return t.MatchTaint(&v.agentTaint) }) {
			node.InitializationTaints = append(slices.Clone(node.InitializationTaints), v.agentTaint)
		}
	case s.network.Plugin == PluginKubenet && starting:
		// Kubernetes turns this condition into the taint node.kubernetes.io/network-unavailable.
		node.InitializationTaints = append(slices.Clone(node.InitializationTaints),
			corev1.Taint{Key: corev1.TaintNodeNetworkUnavailable, Effect: corev1.TaintEffectNoSchedule})
		node.Conditions = append(node.Conditions, corev1.NodeCondition{
			Type: corev1.NodeNetworkUnavailable, Status: corev1.ConditionTrue, Reason: "NodeInitialization", Message: "Waiting for cloud routes",
		})
	case s.network.Plugin == PluginKubenet:
		node.Conditions = append(node.Conditions, corev1.NodeCondition{
			Type: corev1.NodeNetworkUnavailable, Status: corev1.ConditionFalse, Reason: "RouteCreated", Message: "RouteController created a route",
		})
	}
}

func agentDelayFault(s *Sim, a *arguments) func() {
	if s.network.Dataplane != DataplaneCilium && s.network.Plugin != PluginKubenet {
		a.failf("the cluster has neither the Cilium data plane nor kubenet")
	}
	delay, taint := a.duration("delay", 0), operatorTaint()
	if a.oneOf("effect", "NoSchedule", "NoExecute") == "NoExecute" {
		taint.Value, taint.Effect = "true", corev1.TaintEffectNoExecute
	}
	return func() { s.faults.agentDelay, s.faults.agentTaint = delay, taint }
}

// operatorTaint returns the not-ready taint in the form that Cilium's operator sets.
func operatorTaint() corev1.Taint {
	return corev1.Taint{Key: ciliumTaintKey, Effect: corev1.TaintEffectNoSchedule}
}
