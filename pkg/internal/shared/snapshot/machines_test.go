package snapshot_test

import (
	"crypto/sha256"
	"fmt"
	"reflect"
	"testing"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/testenv"
	"github.com/joiner-dev/joiner/pkg/internal/planning/cost"
	"github.com/joiner-dev/joiner/pkg/internal/shared/kube/store"
	"github.com/joiner-dev/joiner/pkg/internal/shared/snapshot"
)

func TestTheLargestFleetLeavesRoomForTheSizes(t *testing.T) {
	random := func(i int, purpose string, length int) string {
		return fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, i, purpose)))[:length]
	}
	for name, tc := range map[string]struct {
		change func(int, *cost.Machine)
		most   int
	}{
		"all is well": {func(int, *cost.Machine) {}, snapshot.Budget / 4},
		"every machine is an orphan that has failed": {func(i int, m *cost.Machine) {
			m.Orphan, m.Nodes = true, []string{"aks-" + string(m.Name) + "-" + random(i, "set", 8) + "-vmss000000"}
			m.Failure = "the operation failed, with the correlation ID " + random(i, "failure", 32)
		}, snapshot.Budget * 2 / 3},
	} {
		w, fleet := testenv.New(t), &cost.MachineList{}
		for i := range 5000 {
			pool, size := fmt.Sprint("pool-", random(i, "pool", 1)), random(i, "size", 1)
			m := cost.Machine{
				Name: backend.MachineID("j" + random(i, "name", 16)), State: backend.Running, NodeClaim: pool + "-" + random(i, "claim", 6),
				NodePool: pool, Size: "Standard_NC" + size, CapacityType: "on-demand", Price: float64(size[0]) / 8,
			}
			tc.change(i, &m)
			fleet.Machines = append(fleet.Machines, m)
		}
		s := take(w, backendfake.Class())
		s.Platforms[0].MachineList = fleet
		data, omitted, err := snapshot.Encode(s, snapshot.Budget)
		w.Must(err)
		decoded, err := snapshot.Decode(data, w.Time)
		w.Must(err)
		size := len(store.Pack(data))
		t.Logf("%s: %d KiB", name, size>>10)
		if size > tc.most || len(omitted) > 0 || !reflect.DeepEqual(decoded.Platforms[0].MachineList, fleet) {
			t.Errorf("%s: it takes %d bytes of %d, leaves out %v, or has lost a machine", name, size, tc.most, omitted)
		}
	}
}
