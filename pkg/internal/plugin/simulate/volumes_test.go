package simulate

import (
	"fmt"
	"testing"
)

func TestStaticVolumes(t *testing.T) {
	const (
		shared = "accessModes: [ReadWriteMany], "
		manual = shared + "storageClassName: manual"
		named  = shared + `storageClassName: "", volumeName: v`
		late   = "---\n{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: manual}, provisioner: p, volumeBindingMode: WaitForFirstConsumer}\n"
	)
	pv := func(name, spec string) string {
		return fmt.Sprintf("---\n{apiVersion: v1, kind: PersistentVolume, metadata: {name: %s}, spec: {capacity: {storage: 1Ti}, %s}}\n", name, spec)
	}
	in := func(zone int) string {
		return fmt.Sprintf(", nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: topology.disk.csi.azure.com/zone, operator: In, values: [eastus-%d]}]}]}}", zone)
	}
	pvc := func(name, spec string) string {
		return fmt.Sprintf("---\n{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %s}, status: {phase: Pending}, spec: {resources: {requests: {storage: 1Ti}}, %s}}\n", name, spec)
	}
	holding := func(files string) *Cluster { return live(objectsOf(t, files)...) }
	user := deployment("a", 1, oneCPU, "volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]")
	fits, anywhere, second := outcome{"", [4]int{0, 1, 0, 0}, ""}, outcome{"1 D2s_v5", [4]int{0, 0, 1, 0}, ""}, outcome{"1 D2s_v5 eastus-2", [4]int{0, 0, 1, 0}, ""}

	for name, tc := range map[string]struct {
		cluster *Cluster
		files   string
		want    outcome
	}{
		"named":                {live(), pvc("data", named) + pv("v", shared), fits},
		"matched":              {live(), pvc("data", manual) + pv("v", manual), fits},
		"the claim waits":      {holding(pvc("data", named)), pv("v", shared), fits},
		"missing":              {live(), pvc("data", named), outcome{"", [4]int{0, 0, 0, 1}, `"v" not found`}},
		"the cluster's stays":  {holding(pv("v", shared)), pvc("data", named) + pv("v", shared+"volumeMode: Filesystem"+in(2)), fits},
		"offline, named":       {nil, pvc("data", named) + pv("v", manual+in(2)), second},
		"offline, matched":     {nil, pvc("data", manual) + pv("v", manual+in(2)), second},
		"offline, reserved":    {nil, late + pvc("data", manual) + pv("v", manual+", claimRef: {namespace: default, name: data}"+in(2)), second},
		"offline, taken":       {nil, pvc("data", manual) + pvc("other", named) + pv("v", manual+in(1)) + pv("w", manual+in(2)), second},
		"offline, other modes": {nil, pvc("data", manual) + pv("v", "accessModes: [ReadWriteOnce], storageClassName: manual"+in(2)), anywhere},
		"offline, bound late":  {nil, late + pvc("data", manual) + pv("v", manual+in(2)), anywhere},
		"offline, missing":     {nil, pvc("data", named), anywhere},
	} {
		t.Run(name, func(t *testing.T) { tc.want.check(t, input(t, tc.cluster, tc.files+user)) })
	}
}
