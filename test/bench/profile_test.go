package bench

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"sync/atomic"
)

// profile takes CPU profiles until the returned function is called, which also saves the controller's state.
func (tr *track) profile() (stop func()) {
	if *profiles == "" {
		return func() {}
	}
	dir := filepath.Join(*profiles, path.Base(tr.t.Name()))
	check(tr.t, errors.Join(os.RemoveAll(dir), os.MkdirAll(dir, 0o755)))

	var stopped atomic.Bool
	done := make(chan error)
	go func() {
		// A profile's length is fixed when it begins, so take many short ones. pprof adds up the profiles that it is given.
		var err error
		for i := 0; err == nil && !stopped.Load(); i++ {
			err = download(tr.pprofURL+"/profile?seconds=3", filepath.Join(dir, fmt.Sprintf("cpu-%03d.pprof", i)))
		}
		done <- err
	}()
	return func() {
		stopped.Store(true)
		memory, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", tr.controller))
		check(tr.t, errors.Join(err, <-done,
			os.WriteFile(filepath.Join(dir, "status.txt"), memory, 0o644),
			os.WriteFile(filepath.Join(dir, "controller.log"), []byte(tr.ControllerLog()), 0o644),
			os.WriteFile(filepath.Join(dir, "apiserver-metrics.txt"), []byte(tr.Kubectl("get", "--raw=/metrics")), 0o644),
			os.WriteFile(filepath.Join(dir, "objects.yaml"), []byte(tr.Kubectl("get", "nodes,nodeclaims", "--output=yaml", "--show-managed-fields")), 0o644),
			download(tr.pprofURL+"/heap", filepath.Join(dir, "heap.pprof")),
			download(tr.metricsURL, filepath.Join(dir, "metrics.txt"))))
	}
}

func download(url, file string) error {
	body, err := get(url)
	if err != nil {
		return err
	}
	return os.WriteFile(file, body, 0o644)
}
