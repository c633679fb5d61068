package unpriced

import (
	"regexp"
	"slices"
	"strconv"

	"github.com/go-logr/logr"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/joiner-dev/joiner/pkg/internal/planning/offerings"
)

const unknown = "unknown"

// figure matches a saving or a score in core's text about a consolidation. Core passes them on in no other form.
var figure = regexp.MustCompile(`(savings:? |score )\$?(-?\d+\.\d+)%?`)

// figureKeys are the keys under which core logs the same as numbers.
var figureKeys = []any{"savings", "savings_fraction", "score", "nodepool_total_cost"}

func hideFigures(text string) string {
	return figure.ReplaceAllStringFunc(text, func(match string) string {
		parts := figure.FindStringSubmatch(match)
		if n, err := strconv.ParseFloat(parts[2], 64); err == nil && offerings.FromStandIn(n) {
			return parts[1] + unknown
		}
		return match
	})
}

// Recorder returns a recorder that calls a saving unknown if core has worked it out from a stand-in.
func Recorder(r events.Recorder) events.Recorder { return recorder{r} }

type recorder struct{ events.Recorder }

func (r recorder) Publish(all ...events.Event) {
	for _, e := range all {
		e.Message = hideFigures(e.Message)
		r.Recorder.Publish(e)
	}
}

// Logger does for log lines what Recorder does for events.
func Logger(logger logr.Logger) logr.Logger {
	// Each method of sink is one more frame between the caller and the real sink.
	return logger.WithSink(sink{logger.WithCallDepth(1).GetSink()})
}

type sink struct{ logr.LogSink }

func (s sink) Info(level int, message string, values ...any) {
	values = slices.Clone(values)
	for i := 1; i < len(values); i += 2 {
		switch v := values[i].(type) {
		case string:
			if values[i-1] == "command" {
				values[i] = hideFigures(v)
			}
		case float64:
			if offerings.FromStandIn(v) && slices.Contains(figureKeys, values[i-1]) {
				values[i] = unknown
			}
		}
	}
	s.LogSink.Info(level, message, values...)
}

func (s sink) Error(err error, message string, values ...any) {
	s.LogSink.Error(err, message, values...)
}

func (s sink) WithValues(values ...any) logr.LogSink { return sink{s.LogSink.WithValues(values...)} }

func (s sink) WithName(name string) logr.LogSink { return sink{s.LogSink.WithName(name)} }

func (s sink) WithCallDepth(depth int) logr.LogSink {
	if deeper, ok := s.LogSink.(logr.CallDepthLogSink); ok {
		return sink{deeper.WithCallDepth(depth)}
	}
	return s
}
