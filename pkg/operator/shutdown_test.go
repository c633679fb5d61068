package operator

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/manager"
)

func TestAStuckWorkerDoesNotUseUpTheGracePeriod(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o, config := &options{metricsAddress: "0"}, &rest.Config{Host: "127.0.0.1:0"}
		o.core.DisableLeaderElection = true
		mgr, err := manager.New(config, managerOptions(t.Context(), config, o))
		if err != nil {
			t.Fatal(err)
		}
		ctx, terminate := context.WithCancel(t.Context())
		if err := mgr.Add(manager.RunnableFunc(func(context.Context) error {
			terminate()
			<-t.Context().Done()
			return nil
		})); err != nil {
			t.Fatal(err)
		}
		began := time.Now()
		_ = mgr.Start(ctx) // It reports the worker.
		if took := time.Since(began); took > corev1.DefaultTerminationGracePeriodSeconds*time.Second/2 {
			t.Errorf("the manager took %s to stop", took)
		}
	})
}
