package azuresim

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"
)

const (
	poolsPerPage = 50
	poolType     = "Microsoft.ContainerService/managedClusters/agentPools"
	machineType  = poolType + "/machines"
)

// replyClusterID is how AKS spells the cluster's ID in most replies.
var replyClusterID = strings.Replace(ClusterID, "resourceGroups", "resourcegroups", 1)

// settings returns a pool's spec. For the first system pool, it includes the changes of the fault system-pool.
func (s *Sim) settings(p *pool) poolProperties {
	spec := p.spec
	if p == s.pools[SystemPool] && s.faults.systemPool != nil {
		s.faults.systemPool(&spec)
	}
	return spec
}

// properties returns a pool as the GA API shows it. Only the preview API adds the eTag.
func (s *Sim) properties(p *pool) poolProperties {
	props := s.settings(p)
	props.readOnly = readOnly{ProvisioningState: p.state, PowerState: s.faults.cluster.power()}
	if p.holdsMachines() {
		return props
	}
	props.CurrentOrchestratorVersion, props.NodeImageVersion = p.version.String(), p.image(p.release)
	if p.upgradeFailed && p.failure != nil {
		props.Status, _ = json.Marshal(map[string]*errorDetail{"provisioningError": p.failure}) // Strings always encode.
	}
	return props
}

func (s *Sim) poolResource(r *request, p *pool) resource[poolProperties] {
	props := s.properties(p)
	if r.isPreview() {
		props.ETag = p.eTag
	}
	pool := resource[poolProperties]{ID: replyClusterID + "/agentPools/" + p.name, Name: p.name, Properties: props}
	if !p.holdsMachines() {
		pool.Type = poolType // AKS omits the type of a pool in Machines mode.
	}
	return pool
}

func (s *Sim) findPool(r *request) (*pool, *reply) {
	if p := s.pools[r.PathValue("pool")]; p != nil {
		return p, nil
	}
	return nil, jsonReply(http.StatusNotFound, aksErrorBody{
		Code:    "NotFound",
		Subcode: "GetAgentPool_NotFound_HCPServerError",
		Message: fmt.Sprintf("Could not find the agentpool: %s in cluster %s.", r.PathValue("pool"), ClusterName),
		Details: []errorDetail{{Code: "Unspecified", Message: "Agent Pool not found"}},
	})
}

func (s *Sim) getPool(r *request) *reply {
	p, missing := s.findPool(r)
	if missing != nil {
		return missing
	}
	return jsonReply(http.StatusOK, s.poolResource(r, p))
}

func (s *Sim) listPools(r *request) *reply {
	return page(r, s.pools, poolsPerPage, func(p *pool) resource[poolProperties] { return s.poolResource(r, p) })
}

// page returns one page of a list. Every page that has items links to a next page, so clients must handle an empty last page.
func page[T any](r *request, items map[string]*pool, size int, show func(*pool) T) *reply {
	page, after := list[T]{Value: []T{}}, r.skipToken()
	for _, p := range byName(items) {
		if p.name > after && len(page.Value) < size {
			page.Value, after = append(page.Value, show(p)), p.name
		}
	}
	if len(page.Value) > 0 {
		next := url.Values{"api-version": r.URL.Query()["api-version"], "$skipToken": {after}}
		page.NextLink = r.origin() + r.URL.Path + "?" + next.Encode()
	}
	return jsonReply(http.StatusOK, page)
}

func (s *Sim) deletePool(r *request) *reply {
	p := s.pools[r.PathValue("pool")]
	if refusal := cmp.Or(s.faults.cluster.checkWritable(), checkPreconditions(r, p)); refusal != nil {
		return refusal
	}
	switch {
	case p == nil:
		return emptyReply(http.StatusNoContent)
	case p.state != stateDeleting && s.isLastSystemPool(p):
		return aksError(http.StatusBadRequest, "OperationNotAllowed", "There has to be at least one system agent pool.")
	}
	s.acceptDelete(p)
	return s.accepted(r, p.op)
}

func (s *Sim) isLastSystemPool(p *pool) bool {
	for _, other := range s.pools {
		if other != p && other.spec.Mode == modeSystem && other.state != stateDeleting {
			return false
		}
	}
	return p.spec.Mode == modeSystem
}

type upgradeProfile struct {
	KubernetesVersion      string `json:"kubernetesVersion"`
	OSType                 string `json:"osType"`
	LatestNodeImageVersion string `json:"latestNodeImageVersion"`
}

func (s *Sim) getUpgradeProfile(r *request) *reply {
	p, missing := s.findPool(r)
	if missing != nil {
		return missing
	}
	spec, size, kubernetes := p.spec, p.size, p.version
	if p.holdsMachines() {
		// A pool in Machines mode has no image of its own, so it reports the default image whatever its machines run.
		spec, size = s.unmanagedSpec(modeUser, 0)
		kubernetes = s.controlPlane()
	}
	return jsonReply(http.StatusOK, resource[upgradeProfile]{
		ID: replyClusterID + "/agentPools/" + p.name + "/upgradeProfiles/default", Name: "default", Type: poolType + "/upgradeProfiles",
		Properties: upgradeProfile{
			KubernetesVersion: p.version.String(), OSType: spec.OSType, LatestNodeImageVersion: imageName(&spec, size, kubernetes, s.latestRelease()),
		},
	})
}
