package speedups

import (
	"sync"

	"github.com/go-logr/logr"
)

// LazyLogger returns a logger that encodes its values only once it has a line to write.
// Each reconcile gets a logger with values of its own, and hardly any of them logs.
func LazyLogger(logger logr.Logger) logr.Logger {
	// Each method of lazySink is one more frame between the caller and the sink.
	root := logger.WithCallDepth(1).GetSink()
	return logger.WithSink(&lazySink{root: root, full: func() logr.LogSink { return root }})
}

type lazySink struct {
	root logr.LogSink
	// full is root with all names and values.
	full func() logr.LogSink
}

func (*lazySink) Init(logr.RuntimeInfo) {}

func (s *lazySink) Enabled(level int) bool { return s.root.Enabled(level) }

func (s *lazySink) Info(level int, message string, values ...any) {
	s.full().Info(level, message, values...)
}

func (s *lazySink) Error(err error, message string, values ...any) {
	s.full().Error(err, message, values...)
}

func (s *lazySink) WithValues(values ...any) logr.LogSink {
	return &lazySink{s.root, sync.OnceValue(func() logr.LogSink { return s.full().WithValues(values...) })}
}

func (s *lazySink) WithName(name string) logr.LogSink {
	return &lazySink{s.root, sync.OnceValue(func() logr.LogSink { return s.full().WithName(name) })}
}
