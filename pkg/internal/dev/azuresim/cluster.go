package azuresim

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"

	"k8s.io/apimachinery/pkg/util/version"
)

// clusterState is "" while the cluster runs and its last operation has succeeded.
type clusterState string

const (
	clusterStopped   clusterState = "Stopped"
	clusterStarting  clusterState = "Starting"
	clusterUpgrading clusterState = "Upgrading"
	clusterFailed    clusterState = "Failed"
)

func (c clusterState) halted() bool { return c == clusterStopped || c == clusterStarting }

func (c clusterState) power() *powerState {
	if c == clusterStopped {
		return &powerState{Code: "Stopped"}
	}
	return &powerState{Code: "Running"}
}

// provisioningState reports a stopped cluster as Succeeded, as AKS does, because the stop operation succeeded.
func (c clusterState) provisioningState() string {
	if c == "" || c == clusterStopped {
		return stateSucceeded
	}
	return string(c)
}

func (c clusterState) checkWritable() *reply {
	switch c {
	case "", clusterFailed:
		return nil
	case clusterStopped:
		return aksError(http.StatusConflict, "OperationNotAllowed", "The managed cluster is in stopped state: no operation but start is allowed.")
	default:
		return aksError(http.StatusConflict, "OperationNotAllowed",
			"Operation is not allowed because there's an in progress managed cluster operation (%s).", c)
	}
}

type clusterProperties struct {
	ProvisioningState        string              `json:"provisioningState"`
	PowerState               *powerState         `json:"powerState"`
	KubernetesVersion        string              `json:"kubernetesVersion"`
	CurrentKubernetesVersion string              `json:"currentKubernetesVersion"`
	NodeResourceGroup        string              `json:"nodeResourceGroup"`
	MaxAgentPools            int                 `json:"maxAgentPools"`
	AgentPoolProfiles        []poolProfile       `json:"agentPoolProfiles"`
	NetworkProfile           networkProfile      `json:"networkProfile"`
	IdentityProfile          map[string]identity `json:"identityProfile"`
	AutoUpgradeProfile       autoUpgradeProfile  `json:"autoUpgradeProfile"`
}

type poolProfile struct {
	Name string `json:"name"`
	poolProperties
}

type identity struct {
	ClientID string `json:"clientId"`
}

type autoUpgradeProfile struct {
	NodeOSUpgradeChannel string `json:"nodeOSUpgradeChannel"`
}

func (s *Sim) getCluster(*request) *reply {
	var profiles []poolProfile
	for _, p := range byName(s.pools) {
		profiles = append(profiles, poolProfile{Name: p.name, poolProperties: s.properties(p)})
	}
	return jsonReply(http.StatusOK, resource[clusterProperties]{
		ID: replyClusterID, Name: ClusterName, Type: "Microsoft.ContainerService/ManagedClusters", Location: s.Region(),
		Properties: clusterProperties{
			ProvisioningState:        s.faults.cluster.provisioningState(),
			PowerState:               s.faults.cluster.power(),
			KubernetesVersion:        minorOf(s.controlPlane()),
			CurrentKubernetesVersion: s.controlPlane().String(),
			NodeResourceGroup:        s.nodeGroup,
			MaxAgentPools:            maxPools,
			AgentPoolProfiles:        profiles,
			NetworkProfile:           s.networkProfile(),
			IdentityProfile:          map[string]identity{"kubeletidentity": {ClientID: KubeletClientID}},
			AutoUpgradeProfile:       autoUpgradeProfile{NodeOSUpgradeChannel: "NodeImage"},
		},
	})
}

func (s *Sim) controlPlane() *version.Version { return s.versions[len(s.versions)-1] }

func minorOf(v *version.Version) string { return fmt.Sprintf("%d.%d", v.Major(), v.Minor()) }

const maxMinorSkew = 3

var poolVersion = regexp.MustCompile(`^1\.\d+(\.\d+)?$`)

// resolveVersion turns an orchestratorVersion such as 1.34 into a full version, and checks its skew against the control plane.
func (s *Sim) resolveVersion(text string) (*version.Version, *reply) {
	v, err := version.ParseGeneric(text)
	if err != nil || !poolVersion.MatchString(text) {
		return nil, invalid("orchestratorVersion", "orchestratorVersion is %q, and must look like 1.34 or 1.34.3.", text)
	}
	v = v.WithPatch(v.Patch())
	for _, known := range slices.Backward(s.versions) {
		if minorOf(known) == text {
			v = known
			break
		}
	}
	if v.GreaterThan(s.controlPlane()) || v.Minor()+maxMinorSkew < s.controlPlane().Minor() {
		return nil, refuse("NodePoolMcVersionIncompatible", "orchestratorVersion",
			"Node pool version %s and control plane version %s are incompatible.", v, s.controlPlane())
	}
	return v, nil
}
