package libvirthost

import (
	"encoding/json"
	"encoding/xml"
	"fmt"
	"slices"
	"strings"

	"github.com/digitalocean/go-libvirt"
	"github.com/digitalocean/go-libvirt/socket/dialers"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/internal/azuresim"
)

// Machines lists every domain. It asks libvirtd itself, so that it shares no mistake with the back end.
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
		description, err := client.DomainGetXMLDesc(domain, 0)
		if libvirt.IsNotFound(err) {
			continue
		} else if err != nil {
			return nil, fmt.Errorf("reading domain %s: %w", domain.Name, err)
		}
		machine, err := machineOf(description)
		if err != nil {
			return nil, fmt.Errorf("reading domain %s: %w", domain.Name, err)
		}
		machines = append(machines, machine)
	}
	slices.SortFunc(machines, func(a, b azuresim.Machine) int { return strings.Compare(a.Name, b.Name) })
	return machines, nil
}

func machineOf(description string) (azuresim.Machine, error) {
	var domain struct {
		// Only a domain that runs has an ID.
		ID   string `xml:"id,attr"`
		Name string `xml:"name"`
		Mark string `xml:"metadata>machine"`
	}
	var mark struct {
		Claim, Host, Image string
		Shape              struct{ Name string }
	}
	err := xml.Unmarshal([]byte(description), &domain)
	if err == nil && domain.Mark != "" {
		err = json.Unmarshal([]byte(domain.Mark), &mark)
	}
	machine := azuresim.Machine{
		Name: domain.Name, NodeClaim: mark.Claim, Size: mark.Shape.Name, Zone: mark.Host, Image: mark.Image,
		CapacityType: karpv1.CapacityTypeOnDemand, State: "running", Tags: map[string]string{},
	}
	if domain.ID == "" {
		machine.State = "shut off"
	}
	return machine, err
}
