package brake

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"regexp"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/kaito"
)

// A workload is what machines are bought for, and it is named by a string. For pods that is WorkloadOf.
// A claim that was made for no pod in particular belongs to its KAITO Workspace, or else to its NodePool.
// In a dynamic NodePool those are the replacements for drift, repair and consolidation.

// podPrefix cannot begin the name of a NodePool or a Workspace.
const podPrefix = "pod:"

// scheduledRun matches the time that a CronJob appends to the name of each Job.
var scheduledRun = regexp.MustCompile(`-\d{8,}$`)

// WorkloadOf is the same for the pods that one controller makes with the same scheduling needs,
// so it stays the same when a pod is created again. An edit of those needs starts a new workload.
func WorkloadOf(pod *corev1.Pod) string {
	owner := cmp.Or(pod.GenerateName, pod.Name)
	if ref := metav1.GetControllerOfNoCopy(pod); ref != nil {
		owner = ref.Kind + "/" + lo.Ternary(ref.Kind == "Job", scheduledRun.ReplaceAllString(ref.Name, ""), ref.Name)
	}
	identity := struct {
		Namespace, Owner, Scheduler string
		Requests                    corev1.ResourceList
		Selector                    map[string]string
		Affinity                    *corev1.Affinity
		Spread                      []corev1.TopologySpreadConstraint
		Ports                       []scheduling.HostPort
		Devices                     []corev1.PodResourceClaim
		Tolerations                 []corev1.Toleration
		Volumes                     []string
	}{
		pod.Namespace, owner, pod.Spec.SchedulerName, resources.RequestsForPods(pod),
		pod.Spec.NodeSelector, pod.Spec.Affinity, pod.Spec.TopologySpreadConstraints, scheduling.GetHostPorts(pod), pod.Spec.ResourceClaims, pod.Spec.Tolerations,
		lo.FilterMap(pod.Spec.Volumes, func(v corev1.Volume, _ int) (string, bool) {
			return lo.FromPtr(v.PersistentVolumeClaim).ClaimName, v.PersistentVolumeClaim != nil
		}),
	}
	return podPrefix + digest(lo.Must(json.Marshal(identity)))
}

func digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:6])
}

func isPods(workload string) bool { return strings.HasPrefix(workload, podPrefix) }

// attemptsOf returns the workloads that a claim was made for, each with the number of the attempt.
func attemptsOf(claim *karpv1.NodeClaim) map[string]int {
	var attempts map[string]int
	if json.Unmarshal([]byte(claim.Annotations[v1alpha1.AnnotationLaunchedFor]), &attempts) == nil {
		return attempts
	}
	if owner := ownerOf(claim); owner != "" {
		return map[string]int{owner: 1}
	}
	return nil
}

// ownerOf is empty for a user's own claim, which nothing makes again.
func ownerOf(claim *karpv1.NodeClaim) string {
	if kaito.Is(claim) {
		return kaito.Owner(claim)
	}
	return claim.Labels[karpv1.NodePoolLabelKey]
}

func setAttempts(claim *karpv1.NodeClaim, attempts map[string]int) {
	claim.Annotations = lo.Assign(claim.Annotations, map[string]string{v1alpha1.AnnotationLaunchedFor: string(lo.Must(json.Marshal(attempts)))})
}
