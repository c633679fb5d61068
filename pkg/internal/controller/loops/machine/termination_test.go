package machine

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/controller/platform"
	"github.com/joiner-dev/joiner/pkg/internal/controller/safeguards"
)

func TestOnlyANodeThatLostItsClaimIsKeptFromTermination(t *testing.T) {
	for name, tc := range map[string]struct {
		owner         types.UID
		claim, delete bool
		state         backend.State
		kept          bool
	}{
		"a user deleted it":             {owner: "new", claim: true, state: backend.Running},
		"its claim was restored":        {owner: "a", claim: true, state: backend.Running, kept: true},
		"the restored claim is deleted": {owner: "a", claim: true, delete: true, state: backend.Running},
		"its claim may yet be restored": {owner: "a", state: backend.Running, kept: true},
		"its machine is collected":      {owner: "a", state: backend.Deleting},
	} {
		w, claim, node := backedUp(t)
		node.OwnerReferences = []metav1.OwnerReference{{Kind: "NodeClaim", Name: "a", UID: tc.owner}}
		if tc.claim {
			create(t, w, claim)
		}
		if tc.delete {
			w.Must(w.Client.Delete(t.Context(), claim))
		}
		w.Fake.SetState("m-a", tc.state)
		w.Pass(time.Minute)
		kept, err := safeguards.AwaitsRestore(t.Context(), w.Client, platform.Set{w.Platform}, node)
		if err != nil || kept != tc.kept {
			t.Errorf("%s: kept: %t, with the error %v", name, kept, err)
		}
	}
}
