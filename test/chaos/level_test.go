package chaos

import (
	"errors"
	"runtime"
	"runtime/pprof"
	"strings"
	"testing"
)

func TestReturnedTo(t *testing.T) {
	const machines = 16
	before := Level{Goroutines: 4400, Heap: 17 << 20}
	for name, tc := range map[string]struct {
		goroutines, heap int
		want             error
	}{
		"the same":                   {0, 0, nil},
		"less":                       {-20, -1 << 20, nil},
		"idle connections":           {4, 1 << 20, nil},
		"a goroutine for every two":  {machines / 2, 0, ErrGoroutines},
		"128 KiB for each":           {0, machines * 128 << 10, ErrMemory},
		"a goroutine and a megabyte": {machines, machines << 20, errors.Join(ErrGoroutines, ErrMemory)},
	} {
		t.Run(name, func(t *testing.T) {
			err := Level{before.Goroutines + tc.goroutines, before.Heap + tc.heap}.ReturnedTo(before, machines)
			breaks(t, err, tc.want)
		})
	}
}

func TestParseLevelReadsRealProfiles(t *testing.T) {
	const goroutines, size = 100, 8 << 20
	for range goroutines {
		go func() { <-t.Context().Done() }()
	}
	ballast := make([]byte, size)
	profile := func(name string) string {
		var text strings.Builder
		if err := pprof.Lookup(name).WriteTo(&text, 1); err != nil {
			t.Fatal(err)
		}
		return text.String()
	}
	if level, err := ParseLevel(profile("goroutine"), profile("heap")); err != nil || level.Goroutines < goroutines || level.Heap < size {
		t.Errorf("got %s, %v", level, err)
	}
	runtime.KeepAlive(ballast)
	if level, err := ParseLevel("404 page not found", "404 page not found"); err == nil {
		t.Errorf("got %s from no profile", level)
	}
}
