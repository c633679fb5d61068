package azuresim

import (
	"bytes"
	"cmp"
	"encoding/json"
	"net/http"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"k8s.io/utils/ptr"
)

const maxPools = 100

var poolName = regexp.MustCompile(`^[a-z][a-z0-9]{0,11}$`)

func (s *Sim) putPool(r *request) *reply {
	name := r.PathValue("pool")
	if !poolName.MatchString(name) {
		return invalid("name", "The agent pool name %q is invalid: it must match %s.", name, poolName)
	}
	want, refusal := decodePool(r.body)
	if refusal != nil {
		return refusal
	}
	p := s.pools[name]
	if refusal := firstRefusal(s.faults.cluster.checkWritable(), checkPreconditions(r, p), checkEnums(&want)); refusal != nil {
		return refusal
	}
	status := http.StatusOK
	if p == nil {
		status, refusal = http.StatusCreated, s.create(name, want)
	} else {
		refusal = s.update(p, want)
	}
	if refusal != nil {
		return refusal
	}
	p = s.pools[name]
	return jsonReply(status, s.poolResource(p)).with("Azure-AsyncOperation", s.pollURL(r, "operations", p.op))
}

func decodePool(body []byte) (poolProperties, *reply) {
	var pool resource[*poolProperties]
	dec := json.NewDecoder(bytes.NewReader(body))
	dec.DisallowUnknownFields()
	if err := dec.Decode(&pool); err != nil {
		return poolProperties{}, aksError(http.StatusBadRequest, "UnmarshalError", "The request body is invalid for this api-version: %v.", err)
	}
	if pool.Properties == nil {
		return poolProperties{}, invalid("properties", "The request has no properties.")
	}
	pool.Properties.readOnly = readOnly{}
	return *pool.Properties, nil
}

// checkPreconditions takes a nil pool for one that does not exist. As no reply
// carries an eTag, any that a client sends is stale.
func checkPreconditions(r *request, p *pool) *reply {
	ifMatch, ifNoneMatch := r.Header.Get("If-Match"), r.Header.Get("If-None-Match")
	switch {
	case ifMatch != "" && ifNoneMatch != "":
		return aksError(http.StatusBadRequest, "BadRequest", "If-Match and If-None-Match cannot be used together.")
	case ifNoneMatch != "" && ifNoneMatch != "*":
		return aksError(http.StatusBadRequest, "BadRequest", "If-None-Match supports only '*'.")
	case ifNoneMatch != "" && p != nil:
		return aksError(http.StatusPreconditionFailed, "PreconditionFailed", "The agent pool %s already exists.", p.name)
	case ifMatch != "" && (p == nil || ifMatch != "*"):
		return aksError(http.StatusPreconditionFailed, "PreconditionFailed", "If-Match does not match the agent pool's eTag.")
	}
	return nil
}

func (s *Sim) create(name string, spec poolProperties) *reply {
	if spec.NodeImageVersion != "" {
		return invalid("nodeImageVersion", "nodeImageVersion rolls a pool back, and cannot be set on a new one.")
	}
	size, refusal := s.findSize(spec.VMSize)
	if refusal != nil {
		return refusal
	}
	if refusal := checkSpot(&spec, size); refusal != nil {
		return refusal
	}
	s.setDefaults(&spec, size)
	v, versionRefusal := s.resolveVersion(spec.OrchestratorVersion)
	if refusal := firstRefusal(
		s.checkPolicy(name, &spec), checkSpec(&spec), s.checkZones(&spec, size), checkHardware(&spec, size),
		versionRefusal, s.checkPoolLimit(), s.checkQuota(size, spec.spot(), *spec.Count),
	); refusal != nil {
		return refusal
	}
	if s.faults.kubeletAhead && v.EqualTo(s.controlPlane()) {
		v = v.WithPatch(v.Patch() + 1)
	}
	s.calls.Creates++
	p := s.addPool(name, spec, size, v)
	p.managed = true
	s.begin(p, stateCreating)
	s.converge(p)
	return nil
}

// checkPoolLimit counts every pool, failed and vanishing ones too.
func (s *Sim) checkPoolLimit() *reply {
	if len(s.pools) >= maxPools {
		return aksError(http.StatusBadRequest, "MaxAgentPoolCountReached", "A cluster can have at most %d agent pools.", maxPools)
	}
	return nil
}

func (s *Sim) update(p *pool, want poolProperties) *reply {
	if p.op != nil {
		doing := map[string]string{stateCreating: "create", stateScaling: "scale", stateUpgrading: "upgrade", stateDeleting: "delete"}
		return aksError(http.StatusConflict, "OperationNotAllowed",
			"Operation is not allowed because there's an in progress %s node pool operation (operation ID: %s) on agent pool %s.",
			cmp.Or(doing[p.state], "update"), p.op.Name, p.name)
	}
	spec := merge(p.spec, want)
	if refusal := firstRefusal(
		checkImmutable(s.properties(p), want), s.checkPolicy(p.name, &spec), checkSpec(&spec),
		s.checkQuota(p.size, spec.spot(), *spec.Count-len(p.vms)),
	); refusal != nil {
		return refusal
	}
	if spec.Mode != modeSystem && s.isLastSystemPool(p) {
		return aksError(http.StatusBadRequest, "OperationNotAllowed", "There has to be at least one system agent pool.")
	}
	target := p.version
	if spec.OrchestratorVersion != p.spec.OrchestratorVersion && spec.OrchestratorVersion != p.version.String() {
		var refusal *reply
		if target, refusal = s.resolveVersion(spec.OrchestratorVersion); refusal != nil {
			return refusal
		}
		if target.LessThan(p.version) {
			return invalid("orchestratorVersion", "The agent pool cannot go back from %s to %s.", p.version, target)
		}
	}
	old := p.spec
	p.spec = spec
	switch {
	case target.GreaterThan(p.version), spec.OSSKU != old.OSSKU:
		s.upgrade(p, target)
		return nil
	case *spec.Count != *old.Count:
		s.begin(p, stateScaling)
	default:
		s.begin(p, stateUpdating)
	}
	s.converge(p)
	return nil
}

// merge applies the fields that can change. One that is left out stays as it
// is, and labels, taints and tags that are sent replace the whole set.
func merge(spec, want poolProperties) poolProperties {
	spec.Count = cmp.Or(want.Count, spec.Count)
	spec.Mode = cmp.Or(want.Mode, spec.Mode)
	spec.OSSKU = cmp.Or(want.OSSKU, spec.OSSKU)
	spec.OrchestratorVersion = cmp.Or(want.OrchestratorVersion, spec.OrchestratorVersion)
	spec.ScaleDownMode = cmp.Or(want.ScaleDownMode, spec.ScaleDownMode)
	spec.UpgradeSettings = withUpgradeDefaults(cmp.Or(want.UpgradeSettings, spec.UpgradeSettings))
	spec.EnableAutoScaling = want.EnableAutoScaling
	if want.NodeLabels != nil {
		spec.NodeLabels = want.NodeLabels
	}
	if want.NodeTaints != nil {
		spec.NodeTaints = want.NodeTaints
	}
	if want.Tags != nil {
		spec.Tags = want.Tags
	}
	markSpot(&spec)
	return spec
}

func checkImmutable(have, want poolProperties) *reply {
	text := func(have, want string) bool { return want != "" && !strings.EqualFold(have, want) }
	flag := func(have, want *bool) bool { return want != nil && *want != ptr.Deref(have, false) }
	for _, field := range []struct {
		name    string
		changed bool
	}{
		{"vmSize", text(have.VMSize, want.VMSize)},
		{"availabilityZones", want.AvailabilityZones != nil && !slices.Equal(have.AvailabilityZones, want.AvailabilityZones)},
		{"scaleSetPriority", text(cmp.Or(have.ScaleSetPriority, "Regular"), want.ScaleSetPriority)},
		{"scaleSetEvictionPolicy", text(cmp.Or(have.ScaleSetEvictionPolicy, "Delete"), want.ScaleSetEvictionPolicy)},
		// The SDK holds the price in 32 bits, so that is all that survives a round trip.
		{"spotMaxPrice", want.SpotMaxPrice != nil && float32(*want.SpotMaxPrice) != float32(ptr.Deref(have.SpotMaxPrice, -1))},
		{"osDiskType", text(have.OSDiskType, want.OSDiskType)},
		{"osDiskSizeGB", want.OSDiskSizeGB != 0 && want.OSDiskSizeGB != have.OSDiskSizeGB},
		{"kubeletDiskType", text(have.KubeletDiskType, want.KubeletDiskType)},
		{"maxPods", want.MaxPods != 0 && want.MaxPods != have.MaxPods},
		{"kubeletConfig", want.KubeletConfig != nil && !reflect.DeepEqual(*want.KubeletConfig, ptr.Deref(have.KubeletConfig, kubeletConfig{}))},
		{"gpuProfile", want.GPUProfile != nil && effectiveGPUProfile(want.GPUProfile) != effectiveGPUProfile(have.GPUProfile)},
		{"gpuInstanceProfile", text(have.GPUInstanceProfile, want.GPUInstanceProfile)},
		{"vnetSubnetID", text(have.VnetSubnetID, want.VnetSubnetID)},
		{"podSubnetID", text(have.PodSubnetID, want.PodSubnetID)},
		{"capacityReservationGroupID", text(have.CapacityReservationGroupID, want.CapacityReservationGroupID)},
		{"nodeImageVersion", text(have.NodeImageVersion, want.NodeImageVersion)},
		{"enableEncryptionAtHost", flag(have.EnableEncryptionAtHost, want.EnableEncryptionAtHost)},
		{"enableFIPS", flag(have.EnableFIPS, want.EnableFIPS)},
		{"securityProfile", want.SecurityProfile != nil && (want.SecurityProfile.EnableVTPM != have.SecurityProfile.EnableVTPM ||
			want.SecurityProfile.EnableSecureBoot != have.SecurityProfile.EnableSecureBoot)},
	} {
		if field.changed {
			return refuse("PropertyChangeNotAllowed", field.name, "Changing property 'properties.%s' is not allowed.", field.name)
		}
	}
	return nil
}
