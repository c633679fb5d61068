package repair

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
)

// remedy is ordered by what it costs.
type remedy int

const (
	none remedy = iota
	reboot
	replace
)

// String begins the reason of the NeedsRepair condition.
func (r remedy) String() string { return [...]string{"None", "Reboot", "Replace"}[r] }

type kind int

const (
	notReady kind = iota
	nodeProblem
	gpuProblem
)

type rule struct {
	kind   kind
	remedy remedy
	// healthy is the condition's good status.
	healthy corev1.ConditionStatus
}

// rules has the conditions of the kubelet and the Node Problem Detector that repair acts on. Those
// left out cost no node: throttled clocks, a licence or DCGM, scheduled events and pressure.
var rules = map[corev1.NodeConditionType]rule{
	corev1.NodeReady: {notReady, replace, corev1.ConditionTrue},

	"KernelDeadlock":                   {nodeProblem, reboot, corev1.ConditionFalse},
	"KubeletProblem":                   {nodeProblem, reboot, corev1.ConditionFalse},
	"ContainerRuntimeProblem":          {nodeProblem, reboot, corev1.ConditionFalse},
	"FrequentKubeletRestart":           {nodeProblem, reboot, corev1.ConditionFalse},
	"FrequentContainerdRestart":        {nodeProblem, reboot, corev1.ConditionFalse},
	"FrequentUnregisterNetDevice":      {nodeProblem, reboot, corev1.ConditionFalse},
	"ReadonlyFilesystem":               {nodeProblem, replace, corev1.ConditionFalse},
	"FilesystemCorruptionProblem":      {nodeProblem, replace, corev1.ConditionFalse},
	"kubernetes.azure.com/NodeHealthy": {nodeProblem, replace, corev1.ConditionTrue},

	"GPUMissing":                  {gpuProblem, reboot, corev1.ConditionFalse},
	"XIDErrors":                   {gpuProblem, reboot, corev1.ConditionFalse},
	"GPUXIDErrors":                {gpuProblem, reboot, corev1.ConditionFalse},
	"NVLinkStatusInactive":        {gpuProblem, reboot, corev1.ConditionFalse},
	"UnhealthyNvidiaDevicePlugin": {gpuProblem, reboot, corev1.ConditionFalse},
	"IBLinkFlapping":              {gpuProblem, replace, corev1.ConditionFalse},
}

var (
	// xid finds the codes in such texts as "XID48", "Xid (PCI:0000:00:1e): 79" and "XID errors: 13, 31".
	xid    = regexp.MustCompile(`(?i)xid[ _-]?(?:errors?|codes?)?(?: ?\([^)]*\))?[ :=#_\[-]*(\d+(?:, ?\d+)*)`)
	digits = regexp.MustCompile(`\d+`)

	// xidRemedies has the exceptions to a reboot: the faults of an application, errors
	// that the GPU has contained, and memory that has run out of spare rows.
	xidRemedies = map[int]remedy{13: none, 31: none, 43: none, 45: none, 68: none, 92: none, 94: none, 64: replace}
)

// remedyFor returns what a condition calls for as it stands.
func remedyFor(c corev1.NodeCondition) remedy {
	r, ok := rules[c.Type]
	// Unknown is a silent kubelet, but only a check that could not run on any other condition.
	if !ok || c.Status == r.healthy || c.Status == corev1.ConditionUnknown && r.kind != notReady {
		return none
	}
	found := xid.FindAllStringSubmatch(c.Reason+"\n"+c.Message, -1)
	if !strings.HasSuffix(string(c.Type), "XIDErrors") || len(found) == 0 {
		return r.remedy
	}
	worst := none
	for _, match := range found {
		for _, number := range digits.FindAllString(match[1], -1) {
			code, _ := strconv.Atoi(number)
			worst = max(worst, lo.ValueOr(xidRemedies, code, r.remedy))
		}
	}
	return worst
}

// Options say how patient repair is.
type Options struct {
	// NotReady, NodeProblem and GPUProblem are how long a fault of each kind is tolerated.
	NotReady, NodeProblem, GPUProblem time.Duration
	// RebootStart is how long a node may stay Ready in its old boot, once the platform has accepted its reboot.
	RebootStart time.Duration
	Overrides   Overrides
	// DrainTimeout bounds the drain of a broken node, whatever its pods' disruption budgets say.
	DrainTimeout time.Duration
	// QuotaWait is how long a broken node waits for quota for its replacement, before it is deleted first.
	QuotaWait time.Duration
	// RelapseWindow is how long after a reboot any new fault means replacement.
	RelapseWindow time.Duration
}

// toleration returns false for a condition whose repair is turned off.
func (o Options) toleration(t corev1.NodeConditionType) (time.Duration, bool) {
	if d, ok := o.Overrides[t]; ok {
		return d, d != off
	}
	return [...]time.Duration{o.NotReady, o.NodeProblem, o.GPUProblem}[rules[t].kind], true
}

// Policies are for core. They act at once on Joiner's verdict, which has done the waiting.
// Core also watches Ready itself, so that its breaker sees a mass failure from the start.
func (o Options) Policies(canReboot bool) []cloudprovider.RepairPolicy {
	policies := []cloudprovider.RepairPolicy{{
		ConditionType: v1alpha1.NodeConditionNeedsRepair, ConditionStatus: corev1.ConditionTrue,
		Action: cloudprovider.ReplaceNode, TerminationGracePeriod: &o.DrainTimeout,
	}}
	if canReboot {
		p := policies[0]
		p.ReasonRegex, p.Action = "^"+reboot.String(), cloudprovider.RebootNode
		policies = append(policies, p)
	}
	if toleration, on := o.toleration(corev1.NodeReady); on {
		p := policies[0]
		p.ConditionType, p.ConditionStatus, p.ReasonRegex, p.TolerationDuration = corev1.NodeReady, corev1.ConditionFalse, ".*", toleration
		policies = append(policies, p)
		// A silent kubelet stops no pod, so there is no drain to wait for.
		p.ConditionStatus, p.TerminationGracePeriod = corev1.ConditionUnknown, new(time.Duration(0))
		policies = append(policies, p)
	}
	return policies
}

const off time.Duration = -1

// Overrides sets the toleration of single conditions. As a flag it reads "XIDErrors=10m,IBLinkFlapping=off".
type Overrides map[corev1.NodeConditionType]time.Duration

// Set implements flag.Value.
func (o *Overrides) Set(text string) error {
	parsed := Overrides{}
	for _, pair := range strings.FieldsFunc(text, func(r rune) bool { return r == ',' || r == ' ' }) {
		name, value, _ := strings.Cut(pair, "=")
		t := corev1.NodeConditionType(name)
		if !lo.HasKey(rules, t) {
			return fmt.Errorf("%q is none of %v", name, slices.Sorted(maps.Keys(rules)))
		}
		switch d, err := time.ParseDuration(value); {
		case value == "off":
			parsed[t] = off
		case err != nil || d < 0:
			return fmt.Errorf("%s needs a duration such as 5m, or off", name)
		default:
			parsed[t] = d
		}
	}
	*o = parsed
	return nil
}

// String implements flag.Value.
func (o *Overrides) String() string {
	return strings.Join(lo.Map(slices.Sorted(maps.Keys(*o)), func(t corev1.NodeConditionType, _ int) string {
		return string(t) + "=" + lo.Ternary((*o)[t] == off, "off", (*o)[t].String())
	}), ",")
}
