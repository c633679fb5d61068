// Package fruitless has the stored record of launches that did not serve their workload. The controller's
// brake writes it, and the plug-in's explain reads it. It may import shared/kube and pkg/apis.
package fruitless

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/shared/kube/store"
)

const (
	// Reason is used in the events, conditions and causes that report stopped launches.
	Reason = "LaunchesStopped"
	// Remedy tells a user how to make launches resume.
	Remedy = "fix that cause; Joiner tries again as soon as the pod's spec, its NodePool, the NodeClass, the node image or a DaemonSet changes"

	// StoreKey is the key of the records in the controller's ConfigMap.
	StoreKey = "brake"
)

// Record is a series of launches in a row that did not serve one workload. It is stored as JSON, so fields may only be added.
type Record struct {
	// Attempts is the length of the series. Machines that were bought together count once.
	Attempts int `json:"attempts"`
	// Claims are the latest NodeClaims of the series. If any of them serves the workload after all, the series ends.
	Claims []types.UID `json:"claims"`
	Last   Launch      `json:"last"`
	// Replacements means that the record counts a dynamic NodePool's replacement nodes. Stopping them does not stop launches for pending pods.
	Replacements bool `json:"replacements,omitempty"`
	// Objection is what kube-scheduler said about the pod while the last machine was up.
	Objection string `json:"objection,omitempty"`
	// Until is when launches resume. It is zero while they are allowed.
	Until time.Time `json:"until,omitzero"`
	// Inputs is a digest of the settings under which launches were stopped. Launches resume when those settings change.
	Inputs string `json:"inputs,omitempty"`
}

// Launch is one launch that did not serve its workload.
type Launch struct {
	NodeClaim string                     `json:"nodeClaim"`
	Created   time.Time                  `json:"created"`
	Class     *karpv1.NodeClassReference `json:"class"`
	Build     v1alpha1.NodeBuild         `json:"build"`
	// Cause says why the launch was of no use, and Found is when the controller noticed.
	Cause string    `json:"cause"`
	Found time.Time `json:"found"`
}

// Stops reports whether the record forbids launches at that time.
func (r Record) Stops(now time.Time) bool { return now.Before(r.Until) }

func (r Record) Message() string {
	message := fmt.Sprintf("%d launches in a row were of no use, the last being NodeClaim %s: %s", r.Attempts, r.Last.NodeClaim, r.Last.Cause)
	if r.Objection != "" {
		message += ". The scheduler said: " + r.Objection
	}
	return message
}

// Read returns the record of a pod's workload from the controller's namespace, or the zero Record. It is for the kubectl plug-in.
func Read(ctx context.Context, c client.Reader, namespace string, pod *corev1.Pod) (Record, error) {
	records, err := store.ReadMap[Record](ctx, c, namespace, StoreKey)
	return records[WorkloadOf(pod)], err
}
