package libvirt

import (
	"crypto/sha256"
	"encoding/json"
	"encoding/xml"
	"fmt"
	"net"
	"net/netip"
	"strings"

	"github.com/google/uuid"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/backend/libvirt/domain"
)

const (
	namePrefix = "joiner-"
	scheme     = "libvirt:///"
	// metadataVersion is the format of the mark. Later releases must go on reading every earlier one.
	metadataVersion = 1
)

// phase is the last step of a machine's life that is known to be done.
type phase string

const (
	// phaseDefined has its room and its address. Its token and volumes may be missing or half made.
	phaseDefined phase = "defined"
	// phasePrepared has all that it needs, and may have started.
	phasePrepared phase = "prepared"
	phaseStarted  phase = "started"
	// phaseDeleting is being deleted, and must never be started again.
	phaseDeleting phase = "deleting"
)

// ownershipMetadata is the domain's metadata: whose it is, what it was made from, and all that it takes to finish its launch.
type ownershipMetadata struct {
	Cluster  string    `json:"cluster"`
	ClaimUID types.UID `json:"claimUID"`
	Claim    string    `json:"claim"`
	Phase    phase     `json:"phase"`

	Class     string `json:"class"`
	ClassHash string `json:"classHash"`
	Host      string `json:"host"`
	Pool      string `json:"pool"`
	Shape     shape  `json:"shape"`
	// Image is the base image's checksum, and Join the fingerprint of the cluster's endpoint and CAs.
	Image string `json:"image"`
	Join  string `json:"join"`

	Address netip.Prefix      `json:"address,omitzero"`
	Gateway netip.Addr        `json:"gateway,omitzero"`
	DNS     []netip.Addr      `json:"dns,omitempty"`
	Labels  map[string]string `json:"labels,omitempty"`
	Taints  []corev1.Taint    `json:"taints,omitempty"`
}

// metadataElement is the mark's place in the domain's XML.
type metadataElement struct {
	Version int    `xml:"version,attr"`
	JSON    string `xml:",chardata"`
}

func (m ownershipMetadata) xml() string {
	var out strings.Builder
	// Neither encoding can fail on these types.
	lo.Must0(xml.NewEncoder(&out).EncodeElement(metadataElement{metadataVersion, string(lo.Must(json.Marshal(m)))},
		xml.StartElement{Name: xml.Name{Space: domain.Namespace, Local: "machine"}}))
	return out.String()
}

// parseOwnershipMetadata returns the zero mark for what it cannot read. Such a domain is nobody's, and is never touched.
func parseOwnershipMetadata(metadata string) ownershipMetadata {
	var e metadataElement
	var m ownershipMetadata
	if xml.Unmarshal([]byte(metadata), &e) != nil || json.Unmarshal([]byte(e.JSON), &m) != nil {
		return ownershipMetadata{}
	}
	return m
}

func (m ownershipMetadata) owner() backend.Owner {
	return backend.Owner{UID: m.ClaimUID, Name: m.Claim}
}

func (m ownershipMetadata) placement(h *host) Placement {
	return Placement{Host: m.Host, URI: h.uri, SecretName: h.secretName, Shape: m.Shape.Name, Address: m.Address.Addr()}
}

// LaunchID implements backend.Machines. It is also the name of the domain and of the Node.
func (b *Backend) LaunchID(claim backend.Owner) string {
	return namePrefix + digest(string(claim.UID))
}

// MachineOf implements backend.Machines.
func (b *Backend) MachineOf(providerID string) (string, bool) {
	if name, ok := strings.CutPrefix(providerID, scheme); ok && strings.HasPrefix(name, namePrefix) {
		return name, true
	}
	return "", false
}

// digest is part of stored names and hashes, and must never change.
func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return fmt.Sprintf("%x", sum[:8])
}

// uuidOf is fixed for a machine, so that libvirt refuses to define it over another domain of the same name.
func uuidOf(machine string) string {
	return uuid.NewSHA1(uuid.NameSpaceURL, []byte(scheme+machine)).String()
}

// macOf is a locally administered address with 40 bits from the name.
func macOf(machine string) string {
	sum := sha256.Sum256([]byte(machine))
	return append(net.HardwareAddr{0x52}, sum[:5]...).String()
}

func diskOf(machine string) string { return machine + ".qcow2" }

func seedOf(machine string) string { return machine + "-seed.img" }
