package kaito

import (
	"strings"
	"testing"

	"github.com/samber/lo"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	kaitoapi "github.com/joiner-dev/joiner/pkg/apis/kaito"
	"github.com/joiner-dev/joiner/pkg/internal/controller/platform"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/backendfake"
	"github.com/joiner-dev/joiner/pkg/internal/dev/fakes/testenv"
)

// The keep-nodes policy lets a NodePool be deleted once its status counts no node.
func TestAPoolWithTheReservedNameCountsTheClaimsThatItOwns(t *testing.T) {
	pool := backendfake.Pool(kaitoapi.NodePool)
	owned := []*karpv1.NodeClaim{backendfake.ClaimOf(pool, "a"), backendfake.ClaimOf(pool, "b")}
	w := testenv.New(t)
	w.Client = fake.NewClientBuilder().WithObjects(pool, owned[0], owned[1], ownClaim("workspace")).WithStatusSubresource(pool).Build()
	c := &ReservedName{Env: w.Env, Unhidden: w.Client, Platforms: platform.Set{w.Platform}}
	c.Client = HideNodePool(w.Client)
	for left := len(owned); left >= 0; left-- {
		w.Events = nil
		w.Must(c.Refuse(t.Context()))
		w.Exists(pool)
		if got := lo.FromPtr(pool.Status.Nodes); got != int64(left) || strings.Contains(said(w), "would drain") != (left > 0) {
			t.Errorf("with %d claims, it counts %d nodes and says %q", left, got, said(w))
		}
		if left > 0 {
			w.Must(w.Client.Delete(t.Context(), owned[left-1]))
		}
	}
}
