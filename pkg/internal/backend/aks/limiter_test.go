package aks

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/samber/lo"

	"github.com/joiner-dev/joiner/pkg/internal/backend/aks/catalog"
	"github.com/joiner-dev/joiner/pkg/internal/dev/azuresim"
)

// These tests run under testing/synctest, with simulated time and no network.

const (
	poolsURL     = azuresim.ClusterID + "/agentPools"
	operationURL = subscriptionPath + "/providers/Microsoft.ContainerService/locations/eastus/operations/1?api-version=2016-03-30"
	usagesURL    = subscriptionPath + "/providers/Microsoft.Compute/locations/eastus/usages?api-version=2026-04-01"
)

func inBubble(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

type inProcess struct{ http.Handler }

func (p inProcess) Do(req *http.Request) (*http.Response, error) {
	req.Body = http.NoBody
	req.Header.Set("Authorization", "Bearer "+azuresim.AccessToken)
	answer := httptest.NewRecorder()
	p.ServeHTTP(answer, req)
	return answer.Result(), nil
}

// limited returns a function that makes a call through one limiter.
func limited(handler http.Handler) func(ctx context.Context, method, path string) error {
	return through(newLimiter(&Config{RateLimits: true}), handler)
}

func through(l *limiter, handler http.Handler) func(ctx context.Context, method, path string) error {
	pipeline := runtime.NewPipeline("test", "v1", runtime.PipelineOptions{}, &policy.ClientOptions{
		Transport: inProcess{handler}, Retry: policy.RetryOptions{MaxRetries: -1}, PerCallPolicies: []policy.Policy{newVersionPolicy(previewVersion), l},
	})
	return func(ctx context.Context, method, path string) error {
		resp, err := pipeline.Do(lo.Must(runtime.NewRequest(ctx, method, "https://127.0.0.1"+path)))
		if err != nil {
			return err
		}
		return resp.Body.Close()
	}
}

func TestLimiterLearnsThatOthersSpentTheTokens(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sim := lo.Must(azuresim.New(azuresim.Config{}))
		for range 3 {
			leader := through(newLimiter(&Config{RateLimits: true, Mode: catalog.ModeMachines}), sim)
			for range machineCalls.burst {
				for leader(t.Context(), "GET", poolsURL) != nil {
					time.Sleep(100 * time.Millisecond)
				}
			}
		}
		equal(t, "429s, with two successors", sim.Calls().Throttled, 2)
	})
}

func TestLimiterStaysUnderAzuresBuckets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sim := lo.Must(azuresim.New(azuresim.Config{}))
		call := limited(sim)
		var callers sync.WaitGroup
		for _, c := range [][2]string{
			{"GET", azuresim.ClusterID}, {"GET", poolsURL}, {"GET", poolsURL + "/a"}, {"GET", poolsURL + "/a/machines"},
			{"DELETE", poolsURL + "/a"}, {"PUT", poolsURL + "/a"}, {"GET", operationURL}, {"GET", usagesURL},
		} {
			for range 3 {
				callers.Go(func() {
					for range 100 {
						if err := call(t.Context(), c[0], c[1]); err != nil {
							t.Error(err)
						}
					}
				})
			}
		}
		callers.Wait()
		equal(t, "calls", sim.Calls(), azuresim.Calls{Reads: 1800, Writes: 600})
	})
}

func TestBurstOfMachinesFillsTheBucketAndLetsListsPass(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sim, l, started := lo.Must(azuresim.New(azuresim.Config{})), newLimiter(&Config{RateLimits: true, Mode: catalog.ModeMachines}), time.Now()
		call := through(l, sim)
		var callers sync.WaitGroup
		for i := range 200 {
			callers.Go(func() {
				equal(t, "error", call(t.Context(), "PUT", fmt.Sprint(poolsURL, "/joiner0/machines/m", i)), nil)
			})
		}
		synctest.Wait()
		equal(t, "crowded", l.backlogged(), true)
		equal(t, "list", call(t.Context(), "GET", poolsURL+"/joiner0/machines"), nil)
		equal(t, "wait of the list", time.Since(started), 2*time.Second)
		synctest.Wait()
		equal(t, "read", call(t.Context(), "GET", poolsURL+"/joiner0/machines/m0"), nil)
		equal(t, "wait of the read", time.Since(started), 4*time.Second)
		callers.Wait()
		equal(t, "time for all", time.Since(started), (202-58)*time.Second)
		equal(t, "calls", sim.Calls(), azuresim.Calls{Reads: 2, Writes: 200})
		equal(t, "crowded", l.backlogged(), false)
	})
}

func TestNothingIsSentInsideARetryAfter(t *testing.T) {
	probes := [][2]string{{"PUT", poolsURL + "/a"}, {"PUT", poolsURL + "/b"}, {"GET", poolsURL}}
	for name, tc := range map[string]struct {
		status       int
		header, body string
		pause        time.Duration
		// held is how many of the probe calls the limiter must delay.
		held int
	}{
		"seconds":        {429, "30", aksError("Throttled", ""), 30 * time.Second, 1},
		"date":           {429, "Sat, 01 Jan 2000 00:02:00 GMT", "", 2 * time.Minute, 1},
		"no hint":        {429, "", "", 10 * time.Second, 1},
		"outage":         {503, "30", "", 30 * time.Second, 1},
		"ARM's bucket":   {429, "30", armError("SubscriptionRequestsThrottled", ""), 30 * time.Second, 2},
		"hint for polls": {201, "30", "", 30 * time.Second, 0},
	} {
		inBubble(t, name, func(t *testing.T) {
			var sent atomic.Int64
			call := limited(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
				if sent.Add(1) == 1 {
					w.Header().Set("Retry-After", tc.header)
					reply(tc.status, tc.body)(w, req)
				}
			}))
			held := func() int {
				before := sent.Load()
				failed := lo.CountBy(probes, func(p [2]string) bool { return call(t.Context(), p[0], p[1]) != nil })
				equal(t, "sent", int(sent.Load()-before), len(probes)-failed)
				return failed
			}
			equal(t, "first call", call(t.Context(), "PUT", poolsURL+"/a"), nil)
			time.Sleep(tc.pause - time.Millisecond)
			equal(t, "held inside", held(), tc.held)
			time.Sleep(time.Millisecond)
			equal(t, "held after", held(), 0)
		})
	}
}

func TestQueuedCallsHeedARetryAfter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sim := lo.Must(azuresim.New(azuresim.Config{}))
		call := limited(sim)
		var callers sync.WaitGroup
		for range 60 {
			callers.Go(func() { _ = call(t.Context(), "GET", poolsURL) })
		}
		synctest.Wait()
		lo.Must0(sim.Inject("throttle", map[string]string{"retryAfter": "60s"}))
		callers.Wait()
		equal(t, "throttled and early", []int{sim.Calls().Throttled, sim.Calls().EarlyRetries}, []int{1, 0})
	})
}

func TestOnlyClusterCallsGetThePinnedVersion(t *testing.T) {
	var got string
	call := limited(http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) { got = req.URL.RequestURI() }))
	const signed = operationURL + "&t=1&c=a-b&s=c_d&h=e"
	for path, want := range map[string]string{
		poolsURL + "?api-version=2026-08-02-preview":          poolsURL + "?api-version=2026-09-01",
		poolsURL + "/joiner0/machines?api-version=2026-09-01": poolsURL + "/joiner0/machines?api-version=2026-08-02-preview",
		poolsURL + "/joiner5?api-version=2026-08-02-preview":  poolsURL + "/joiner5?api-version=2026-09-01",
		signed:    signed,
		usagesURL: usagesURL,
	} {
		equal(t, "error", call(t.Context(), "GET", path), nil)
		equal(t, "URL", got, want)
	}
}
