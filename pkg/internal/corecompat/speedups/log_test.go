package speedups

import (
	"errors"
	"slices"
	"testing"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
)

type counted struct{ encodings *int }

func (c counted) String() string { *c.encodings++; return "value" }

func TestLazyLoggerWritesTheSameLinesAndEncodesNoOthers(t *testing.T) {
	play := func(wrap func(logr.Logger) logr.Logger) (lines []string, wasted int) {
		logger := wrap(funcr.NewJSON(func(line string) { lines = append(lines, line) }, funcr.Options{LogCaller: funcr.All, LogCallerFunc: true}))
		parent := logger.WithName("a").WithValues("parent", 1)
		parent.WithValues("first", 2).WithName("b").Info("info", "own", 3)
		parent.WithValues("second", 4).Error(errors.New("cause"), "error")
		parent.WithValues("unused", counted{&wasted}).V(1).Info("hidden")
		return lines, wasted
	}
	want, eager := play(func(logger logr.Logger) logr.Logger { return logger })
	got, lazy := play(LazyLogger)
	if !slices.Equal(got, want) || len(got) != 2 || eager != 1 || lazy != 0 {
		t.Errorf("got %s with %d wasted encodings, want %s without the %d", got, lazy, want, eager)
	}
}
