package azuresim

import (
	"fmt"
	"net/http"
	"slices"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/joiner-dev/joiner/pkg/internal/dev/azuresim/catalog"
)

const machinesPerPage = 100

// addMachine adds a machine to a pool in Machines mode. The machine has no VM yet.
func (s *Sim) addMachine(parent *pool, name string, spec poolProperties, size *catalog.Size, v *version.Version) *pool {
	m := s.newPool(name, spec, size, v)
	m.parent, m.spec.Type = parent, virtualMachines
	parent.machines[name] = m
	return m
}

// machineNodeName returns the name of a machine's Node, which is also the name of its VM.
func (p *pool) machineNodeName() string {
	return fmt.Sprintf("aks-%s-%s-%d-vm", p.parent.name, p.name, p.parent.digits)
}

// hadVM reports whether a machine's VM exists or once did.
func (p *pool) hadVM() bool { return p.newest != nil && p.newest.listed() }

func (s *Sim) machineResource(m *pool) machineResource {
	props := inMachineTerms(s.properties(m))
	props.ETag, props.Kubernetes.NodeName = m.eTag, m.machineNodeName()
	if m.hadVM() {
		props.ResourceID = vmID(s.nodeGroup, m, m.newest)
		props.Status = machineStatus{CreationTimestamp: m.newest.created.UTC(), DriftAction: "Synced", VMState: "Running"}
		if !slices.Contains(m.vms, m.newest) {
			props.Status.VMState = "Deleted"
		}
	}
	if m.failure != nil {
		props.Status.ProvisioningError = &wrappedError{
			errorDetail: *detail("ResourceOperationFailure", "The operation on the machine %s failed.", m.name),
			Details:     []errorDetail{*m.failure},
		}
	}
	return machineResource{Zones: m.spec.AvailabilityZones, resource: resource[*machineProperties]{
		ID: replyClusterID + "/agentPools/" + m.parent.name + "/machines/" + m.name, Name: m.name, Type: machineType, Properties: props,
	}}
}

func (s *Sim) getMachine(r *request) *reply {
	p, refusal := s.findMachinesPool(r)
	if refusal != nil {
		return refusal
	}
	if m := p.machines[r.PathValue("machine")]; m != nil {
		return jsonReply(http.StatusOK, s.machineResource(m))
	}
	return jsonReply(http.StatusNotFound, aksErrorBody{
		Code:    "NotFound",
		Subcode: "GetMachine_NotFound_HCPServerError",
		Message: "The entity was not found.",
		Details: []errorDetail{{Code: "Unspecified", Message: "Machine not found"}},
	})
}

func (s *Sim) listMachines(r *request) *reply {
	p, missing := s.findPool(r)
	switch {
	case missing != nil:
		return missing
	case p.holdsMachines() && r.isPreview():
		return page(r, p.machines, machinesPerPage, s.machineResource)
	}
	instances := s.instances(p)
	for _, m := range byName(p.machines) {
		instances = append(instances, s.instances(m)...)
	}
	return jsonReply(http.StatusOK, list[resource[instanceProperties]]{Value: instances})
}

// instanceProperties is all that the GA API says of a machine.
type instanceProperties struct {
	Network    instanceNetwork `json:"network"`
	ResourceID string          `json:"resourceId"`
}

type instanceNetwork struct {
	IPAddresses []ipAddress `json:"ipAddresses"`
}

type ipAddress struct {
	IP     string `json:"ip"`
	Family string `json:"family"`
}

func (s *Sim) instances(p *pool) []resource[instanceProperties] {
	instances := []resource[instanceProperties]{}
	for _, v := range p.vms {
		if !v.listed() {
			continue
		}
		name := v.name
		if p.isMachine() {
			name = p.name
		}
		instances = append(instances, resource[instanceProperties]{
			ID: ClusterID + "/agentPools/" + p.agentPool() + "/machines/" + name, Name: name, Type: machineType,
			Properties: instanceProperties{
				Network:    instanceNetwork{IPAddresses: []ipAddress{{IP: v.ip, Family: "IPv4"}}},
				ResourceID: vmID(s.nodeGroup, p, v),
			},
		})
	}
	return instances
}
