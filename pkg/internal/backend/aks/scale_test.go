package aks

import (
	"context"
	"crypto/tls"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/backend/aks/catalog"
	"github.com/joiner-dev/joiner/pkg/internal/controller/machines/inventory"
	"github.com/joiner-dev/joiner/pkg/internal/dev/azuresim"
)

var fleetSize = flag.Int("machines", 600, "how many machines TestLargeFleetUnderTheRateLimits makes, up to 4999")

// distant is a transport that calls the handler in process, after half a second of latency.
type distant struct{ http.Handler }

func (d distant) Do(req *http.Request) (*http.Response, error) {
	time.Sleep(500 * time.Millisecond)
	sent := req.Clone(req.Context())
	sent.Body, sent.TLS = lo.CoalesceOrEmpty[io.ReadCloser](sent.Body, http.NoBody), &tls.ConnectionState{}
	answer := httptest.NewRecorder()
	d.ServeHTTP(answer, sent)
	resp := answer.Result()
	resp.Request = req
	return resp, nil
}

// The back end and the inventory run in simulated time, against the emulator's token buckets.
func TestLargeFleetUnderTheRateLimits(t *testing.T) {
	t.Parallel()
	cfg := validConfig(t)
	cfg.Mode, cfg.AuthorityHost, cfg.ARMEndpoint, cfg.PricesEndpoint = catalog.ModeMachines, "https://127.0.0.1", "https://127.0.0.1", "https://127.0.0.1"+azuresim.PricesPath
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, class: &v1alpha1.AzureNodeClass{}, sim: lo.Must(azuresim.New(azuresim.Config{BootDelay: 80 * time.Second}))}
		r.fault("quota", "total=cores", "limit=20000")
		r.fault("quota", "size="+d4, "limit=20000")
		r.Backend = lo.Must(New(cfg, &memoryStore{}))
		r.api = lo.Must(newClients(&cfg, distant{r.sim}))
		inv := inventory.New(r.Backend, clock.RealClock{}, inventory.Options{
			Poll: 5 * time.Second, IdlePoll: time.Minute, MaxBackoff: 5 * time.Minute, UserFreeze: func(context.Context) string { return "" },
		})
		ctx, cancel := context.WithCancel(t.Context())
		var loops sync.WaitGroup
		defer loops.Wait()
		defer cancel()
		loops.Go(func() { _ = r.Start(ctx) })
		loops.Go(func() { _ = inv.Start(ctx) })
		time.Sleep(2 * listLag)
		loops.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(time.Second) {
				if err := errors.Join(inv.Err(), inv.Alive(nil)); err != nil {
					t.Error(err)
					return
				}
			}
		})
		template, n := r.plain(""), *fleetSize
		forAll := func(do func(backend.Owner)) time.Duration {
			started := time.Now()
			var claims sync.WaitGroup
			for i := range n {
				claims.Go(func() { do(backend.Owner{UID: types.UID(fmt.Sprint(i))}) })
			}
			claims.Wait()
			return time.Since(started).Round(time.Second)
		}

		slots := make(chan struct{}, r.MaxLaunches())
		up := forAll(func(owner backend.Owner) {
			slots <- struct{}{}
			defer func() { <-slots }()
			req := template
			req.Owner = owner
			if _, err := inv.Launch(ctx, req); err != nil {
				t.Error(err)
			}
		})
		equal(t, "machines", len(r.sim.Machines()), n)
		time.Sleep(5 * time.Minute)

		deadline := time.Now().Add(30 * time.Minute)
		down := forAll(func(owner backend.Owner) {
			for !errors.Is(inv.Delete(ctx, backend.Machine{ID: inv.IDFor(owner), Owner: owner}), backend.ErrNotFound) && time.Now().Before(deadline) {
				time.Sleep(5 * time.Second)
			}
		})
		calls := r.sim.Calls()
		t.Logf("%d machines: launched in %s and deleted in %s, with %+v", n, up, down, calls)
		equal(t, "machines left, 429s and repeated deletes", []int{len(r.sim.Machines()), calls.Throttled, calls.OverlappingDeletes}, []int{0, 0, 0})
		// Lists may take a third of the tokens.
		if up > time.Duration(n)*1500*time.Millisecond || down > 10*time.Minute {
			t.Errorf("launched in %s and deleted in %s of simulated time", up, down)
		}
	})
}
