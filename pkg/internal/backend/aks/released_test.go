package aks

import (
	"encoding/json"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/backend/aks/catalog"
	"github.com/joiner-dev/joiner/pkg/internal/dev/azuresim"
)

// The file holds the PUTs that version 0.1 sent for the launch below, by case and path. Never generate it again.
// The emulator gets those bodies in place of today's, so the machine that is read back is one that version 0.1 made.
func TestMachinesOfTheFirstReleaseAreReadWhole(t *testing.T) {
	t.Parallel()
	var released map[string]map[string]json.RawMessage
	lo.Must0(json.Unmarshal(lo.Must(os.ReadFile("testdata/launches-0.1.json")), &released))
	for _, name := range []string{"pools", "machines", "kaito"} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			replay := func(w http.ResponseWriter, req *http.Request) {
				path := strings.TrimPrefix(req.URL.Path, azuresim.ClusterID)
				body, sent := released[name][path], lo.Must(io.ReadAll(req.Body))
				if body == nil {
					t.Errorf("version 0.1 did not write %s", path)
					body = sent
				}
				then := tagsLabelsAndTaints(body)
				// Today's launch may add tags and labels, and must keep all of those that version 0.1 sent.
				equal(t, path, lo.PickByKeys(tagsLabelsAndTaints(sent), lo.Keys(then)), then)
				req.Body, req.ContentLength = io.NopCloser(strings.NewReader(string(body))), int64(len(body))
				r.sim.ServeHTTP(w, req)
			}
			r.route(putPool, replay)
			r.route(putMachine, replay)
			if name == "machines" {
				r.switchTo(catalog.ModeMachines)
				r.addSharedPool()
			}
			platform := func() backend.Backend { return lo.Ternary[backend.Backend](name == "kaito", r.KAITO(), r.Backend) }

			r.class.Spec = spec{MaxPods: new(int32(50)), Tags: map[string]v1alpha1.TagValue{"team": "ml"}}
			req := r.request("0a0a0a0a-0000-4000-8000-00000000000a", t4, zone2, onDemand)
			req.Owner.Name, req.ClassHash = "wsa", "v1-0123456789abcdef"
			req.Claim = &karpv1.NodeClaim{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(r.clock.Now())}}
			req.Labels = map[string]string{v1alpha1.LabelNodeClaimUID: string(req.Owner.UID), "apps": "chat"}
			req.Taints = []corev1.Taint{{Key: "sku", Value: "gpu", Effect: corev1.TaintEffectNoSchedule}}
			if name == "kaito" {
				req.Labels["kaito.sh/workspace"], req.ClassHash = "chat", ""
			}
			r.must(errOf(platform().Launch(t.Context(), req)))
			r.finish()

			r.restart()
			r.refresh()
			listed := lo.Must(platform().List(t.Context())).Machines
			if len(listed) != 1 {
				t.Fatalf("listed %+v, want one machine", listed)
			}
			m := lo.Must(platform().Get(t.Context(), listed[0].ID))
			equal(t, "owner", m.Owner, req.Owner)
			equal(t, "machine", []string{string(m.State), m.Size, m.CapacityType, m.Build.ClassHash}, []string{"Running", t4, onDemand, req.ClassHash})
			r.refresh() // The latest image is read only once a machine has its family.
			if drift, err := platform().Drift(r.class, m); drift.Reason != "" || err != nil {
				t.Errorf("got the drift %+v and %v", drift, err)
			}
		})
	}
}

// tagsLabelsAndTaints takes the body of a pool, or that of a machine, which has its labels and taints one level deeper.
func tagsLabelsAndTaints(body []byte) object {
	p := properties(decode(body))
	kubernetes, _ := p["kubernetes"].(object)
	p = lo.Assign(p, kubernetes)
	found := object{"nodeTaints": p["nodeTaints"]}
	for _, field := range []string{"tags", "nodeLabels"} {
		values, _ := p[field].(object)
		for key, value := range values {
			found[field+" "+key] = value
		}
	}
	return found
}
