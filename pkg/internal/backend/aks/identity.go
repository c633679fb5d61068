package aks

import (
	"cmp"
	"crypto/sha256"
	"encoding/base32"
	"regexp"
	"strings"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/types"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

// The ownership mark and its companions. Azure's tag keys cannot hold a slash.
const (
	tagPrefix    = "joiner.dev_"
	tagCluster   = tagPrefix + "cluster"
	tagClaimUID  = tagPrefix + "nodeclaim-uid"
	tagClaimName = tagPrefix + "nodeclaim"
	tagClassHash = tagPrefix + "nodeclass-hash"
)

// LaunchID implements backend.Machines. A pool's name has at most twelve letters and
// digits. That a claim has only one possible name is what keeps it from having two machines.
func (b *Backend) LaunchID(claim backend.Owner) backend.MachineID {
	sum := sha256.Sum256([]byte(claim.UID))
	return backend.MachineID("j" + strings.ToLower(base32.StdEncoding.EncodeToString(sum[:]))[:11])
}

// hashedName matches what MachineName returns.
var hashedName = regexp.MustCompile(`^j[a-z2-7]{11}$`)

func isHashed(id backend.MachineID) bool { return hashedName.MatchString(string(id)) }

// providerID matches an instance of a pool's scale set, or the VM of a shared pool's machine. What
// follows the machine's name in that of its VM has changed during the preview.
var providerID = regexp.MustCompile(`(?i)^azure:///subscriptions/([^/]+)/resourceGroups/([^/]+)/providers/Microsoft\.Compute/` +
	`(?:virtualMachineScaleSets/(aks-([a-z0-9]+)-\d+-vmss)/virtualMachines/(\d+)|virtualMachines/(aks-(joiner\d)-(j[a-z2-7]{11})-[^/]+))$`)

// instance is a VM. With no scale set, id is its name.
type instance struct {
	resourceGroup, scaleSet, id string
	pool                        backend.Group
	machine                     backend.MachineID
}

func (b *Backend) parseProviderID(id string) (instance, bool) {
	match := providerID.FindStringSubmatch(id)
	if match == nil || !strings.EqualFold(match[1], b.cfg.SubscriptionID) {
		return instance{}, false
	}
	return instance{
		resourceGroup: match[2], scaleSet: match[3], id: cmp.Or(match[5], match[6]),
		pool: backend.Group(strings.ToLower(cmp.Or(match[4], match[7]))),
		// The one machine of a scale set has its pool's name.
		machine: backend.MachineID(strings.ToLower(cmp.Or(match[4], match[8]))),
	}, true
}

// MachineOf implements backend.Machines.
func (b *Backend) MachineOf(providerID string) (backend.MachineID, bool) {
	vm, ok := b.parseProviderID(providerID)
	return vm.machine, ok && isHashed(vm.machine)
}

// clusterMark is shorter than the cluster's resource ID, which may not fit in a tag.
func (b *Backend) clusterMark() string {
	return strings.ToLower(b.cfg.SubscriptionID + "/" + b.cfg.ResourceGroup + "/" + b.cfg.ClusterName)
}

// ownerOf returns the claim in a pool's mark. A pool with a copy of another's tags has none.
func (b *Backend) ownerOf(id backend.MachineID, tags map[string]*string) (backend.Owner, bool) {
	owner, marked := b.mark(tags)
	return owner, marked && id == b.LaunchID(owner)
}

func (b *Backend) mark(tags map[string]*string) (backend.Owner, bool) {
	owner := backend.Owner{UID: types.UID(tag(tags, tagClaimUID)), Name: tag(tags, tagClaimName)}
	return owner, owner.UID != "" && strings.EqualFold(tag(tags, tagCluster), b.clusterMark())
}

// tag looks a key up without case, as Azure does.
func tag(tags map[string]*string, key string) string {
	for k, value := range tags {
		if strings.EqualFold(k, key) {
			return lo.FromPtr(value)
		}
	}
	return ""
}
