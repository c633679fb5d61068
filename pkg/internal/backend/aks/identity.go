package aks

import (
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

// MachineName implements backend.Machines. A pool's name has at most twelve letters and
// digits. That a claim has only one possible name is what keeps it from having two pools.
func (b *Backend) MachineName(claim backend.Owner) string {
	sum := sha256.Sum256([]byte(claim.UID))
	return "j" + strings.ToLower(base32.StdEncoding.EncodeToString(sum[:]))[:11]
}

// hashedName matches what MachineName returns.
var hashedName = regexp.MustCompile(`^j[a-z2-7]{11}$`)

var providerID = regexp.MustCompile(`(?i)^azure:///subscriptions/([^/]+)/resourceGroups/([^/]+)` +
	`/providers/Microsoft\.Compute/virtualMachineScaleSets/(aks-([a-z0-9]+)-\d+-vmss)/virtualMachines/(\d+)$`)

// instance is a VM of a pool's scale set.
type instance struct {
	group, scaleSet, pool, id string
}

func (b *Backend) parseProviderID(id string) (instance, bool) {
	match := providerID.FindStringSubmatch(id)
	if match == nil || !strings.EqualFold(match[1], b.cfg.SubscriptionID) {
		return instance{}, false
	}
	return instance{group: match[2], scaleSet: match[3], pool: strings.ToLower(match[4]), id: match[5]}, true
}

// MachineOf implements backend.Machines.
func (b *Backend) MachineOf(providerID string) (string, bool) {
	vm, ok := b.parseProviderID(providerID)
	return vm.pool, ok && hashedName.MatchString(vm.pool)
}

// clusterMark is shorter than the cluster's resource ID, which may not fit in a tag.
func (b *Backend) clusterMark() string {
	return strings.ToLower(b.cfg.SubscriptionID + "/" + b.cfg.ResourceGroup + "/" + b.cfg.ClusterName)
}

// ownerOf returns the claim in a pool's mark. A pool with a copy of another's tags has none.
func (b *Backend) ownerOf(name string, tags map[string]*string) (backend.Owner, bool) {
	owner, marked := b.mark(tags)
	return owner, marked && name == b.MachineName(owner)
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
