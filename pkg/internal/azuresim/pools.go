package azuresim

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
)

const (
	poolsPerPage = 50
	poolType     = "Microsoft.ContainerService/managedClusters/agentPools"
)

// replyClusterID is how AKS spells the cluster's ID in most replies.
var replyClusterID = strings.Replace(ClusterID, "resourceGroups", "resourcegroups", 1)

// properties returns a pool as the API shows it. The GA API returns no eTag.
func (s *Sim) properties(p *pool) poolProperties {
	props := p.spec
	props.readOnly = readOnly{
		ProvisioningState:          p.state,
		PowerState:                 s.faults.cluster.power(),
		CurrentOrchestratorVersion: p.version.String(),
	}
	props.NodeImageVersion = p.image(p.release)
	if p.name == SystemPool && s.faults.systemPool != nil {
		s.faults.systemPool(&props)
	}
	return props
}

func (s *Sim) poolResource(p *pool) resource[poolProperties] {
	return resource[poolProperties]{
		ID: replyClusterID + "/agentPools/" + p.name, Name: p.name, Type: poolType, Properties: s.properties(p),
	}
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
	return jsonReply(http.StatusOK, s.poolResource(p))
}

// listPools links every page that has pools to another, so the last is always empty.
func (s *Sim) listPools(r *request) *reply {
	query := r.URL.Query()
	page := list[resource[poolProperties]]{Value: []resource[poolProperties]{}}
	for _, p := range s.sortedPools() {
		if p.name > query.Get("$skipToken") && len(page.Value) < poolsPerPage {
			page.Value = append(page.Value, s.poolResource(p))
		}
	}
	if n := len(page.Value); n > 0 {
		next := url.Values{"api-version": query["api-version"], "$skipToken": {page.Value[n-1].Name}}
		page.NextLink = r.origin() + r.URL.Path + "?" + next.Encode()
	}
	return jsonReply(http.StatusOK, page)
}

func (s *Sim) deletePool(r *request) *reply {
	p := s.pools[r.PathValue("pool")]
	if refusal := firstRefusal(s.faults.cluster.checkWritable(), checkPreconditions(r, p)); refusal != nil {
		return refusal
	}
	switch {
	case p == nil:
		return empty(http.StatusNoContent)
	case p.state == stateDeleting:
		s.calls.OverlappingDeletes++
	case s.isLastSystemPool(p):
		return aksError(http.StatusBadRequest, "OperationNotAllowed", "There has to be at least one system agent pool.")
	default:
		s.calls.Deletes++
		s.remove(p, s.faults.deleteFails)
	}
	return empty(http.StatusAccepted).
		with("Azure-AsyncOperation", s.pollURL(r, "operations", p.op)).
		with("Location", s.pollURL(r, "operationresults", p.op))
}

func (s *Sim) isLastSystemPool(p *pool) bool {
	for _, other := range s.pools {
		if other != p && other.spec.Mode == modeSystem && other.state != stateDeleting {
			return false
		}
	}
	return p.spec.Mode == modeSystem
}

type machineProperties struct {
	Network    machineNetwork `json:"network"`
	ResourceID string         `json:"resourceId"`
}

type machineNetwork struct {
	IPAddresses []ipAddress `json:"ipAddresses"`
}

type ipAddress struct {
	IP     string `json:"ip"`
	Family string `json:"family"`
}

func (s *Sim) listMachines(r *request) *reply {
	p, missing := s.findPool(r)
	if missing != nil {
		return missing
	}
	machines := []resource[machineProperties]{}
	for _, v := range p.vms {
		if !v.listed {
			continue
		}
		machines = append(machines, resource[machineProperties]{
			ID: ClusterID + "/agentPools/" + p.name + "/machines/" + v.name, Name: v.name, Type: poolType + "/machines",
			Properties: machineProperties{
				Network:    machineNetwork{IPAddresses: []ipAddress{{IP: v.ip, Family: "IPv4"}}},
				ResourceID: vmID(s.nodeGroup, p, v),
			},
		})
	}
	return jsonReply(http.StatusOK, list[resource[machineProperties]]{Value: machines})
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
	return jsonReply(http.StatusOK, resource[upgradeProfile]{
		ID: replyClusterID + "/agentPools/" + p.name + "/upgradeProfiles/default", Name: "default", Type: poolType + "/upgradeProfiles",
		Properties: upgradeProfile{
			KubernetesVersion: p.version.String(), OSType: p.spec.OSType, LatestNodeImageVersion: p.image(s.release),
		},
	})
}
