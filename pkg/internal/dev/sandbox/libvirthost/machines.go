package libvirthost

import (
	"cmp"
	"encoding/json"
	"encoding/xml"
	"fmt"
	"slices"
	"strings"

	"github.com/digitalocean/go-libvirt"
	"github.com/digitalocean/go-libvirt/socket/dialers"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/internal/dev/azuresim"
)

// states maps domain states to the names that virsh prints.
var states = map[libvirt.DomainState]string{
	libvirt.DomainNostate: "no state", libvirt.DomainRunning: "running", libvirt.DomainBlocked: "idle", libvirt.DomainPaused: "paused",
	libvirt.DomainShutdown: "in shutdown", libvirt.DomainShutoff: "shut off", libvirt.DomainCrashed: "crashed", libvirt.DomainPmsuspended: "pmsuspended",
}

// Machines lists every domain. It asks libvirtd directly, so that a bug in the back end cannot hide itself here.
func (h *Host) Machines() ([]azuresim.Machine, error) {
	client := libvirt.NewWithDialer(dialers.NewLocal(dialers.WithSocket(h.daemon.Socket())))
	if err := client.ConnectToURI(libvirt.QEMUSystem); err != nil {
		return nil, fmt.Errorf("connecting to libvirtd: %w", err)
	}
	defer func() { _ = client.Disconnect() }()
	domains, _, err := client.ConnectListAllDomains(1, 0)
	if err != nil {
		return nil, fmt.Errorf("listing domains: %w", err)
	}
	machines := []azuresim.Machine{}
	for _, domain := range domains {
		machine, err := machineOf(client, domain)
		if libvirt.IsNotFound(err) {
			continue
		} else if err != nil {
			return nil, fmt.Errorf("reading domain %s: %w", domain.Name, err)
		}
		machines = append(machines, machine)
	}
	slices.SortFunc(machines, func(a, b azuresim.Machine) int { return strings.Compare(a.Name, b.Name) })
	return machines, nil
}

func machineOf(client *libvirt.Libvirt, domain libvirt.Domain) (azuresim.Machine, error) {
	description, descriptionErr := client.DomainGetXMLDesc(domain, 0)
	state, _, stateErr := client.DomainGetState(domain, 0)
	if err := cmp.Or(descriptionErr, stateErr); err != nil {
		return azuresim.Machine{}, err
	}
	var parsed struct {
		Metadata string `xml:"metadata>machine"`
	}
	var metadata struct {
		Claim, Host, Image string
		Shape              struct{ Name string }
	}
	err := xml.Unmarshal([]byte(description), &parsed)
	if err == nil && parsed.Metadata != "" {
		err = json.Unmarshal([]byte(parsed.Metadata), &metadata)
	}
	return azuresim.Machine{
		Name: domain.Name, NodeClaim: metadata.Claim, Size: metadata.Shape.Name, Zone: metadata.Host, Image: metadata.Image,
		CapacityType: karpv1.CapacityTypeOnDemand, State: states[libvirt.DomainState(state)], Tags: map[string]string{},
	}, err
}
