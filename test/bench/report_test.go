package bench

import (
	"strings"
	"testing"
)

func TestSampleFormat(t *testing.T) {
	for want, s := range map[string]sample{
		"4.0 (4.0 to 4.0)": {4},
		"2.0 (1.0 to 9.0)": {9, 1, 2},
		"2.5 (1.0 to 9.0)": {3, 9, 1, 2},
	} {
		if got := s.format(1); got != want {
			t.Errorf("%v is %q, want %q", s, got, want)
		}
	}
}

func TestReport(t *testing.T) {
	small := race{10, []run{{1, 1, 100, 2, 9, ""}}, []run{{1, 2, 110, 2, 9, ""}}}
	large := race{110, []run{{10, 11, 200, 20, 80, ""}}, []run{{12, 10, 260, 30, 100, ""}}}
	floor, joiner := growth(peakMemory, small, large)
	r := report{races: []race{large}}
	r.atMost("time", large.ratio(wallTime), 1.2)
	r.atMost("growth", joiner/floor, 1)
	r.atLeast("cache", 99, 100)

	var got strings.Builder
	if err := r.write(&got); err != nil {
		t.Fatal(err)
	}
	const want = `
NODES   RUNS   MEDIAN (LEAST TO GREATEST)     FLOOR                    JOINER                   RATIO
110     1      all pods running, s            10.00 (10.00 to 10.00)   12.00 (12.00 to 12.00)   1.20
110     1      controller CPU, s              11.00 (11.00 to 11.00)   10.00 (10.00 to 10.00)   0.91
110     1      controller peak memory, MiB    200 (200 to 200)         260 (260 to 260)         1.30
110     1      writes to the Kubernetes API   80 (80 to 80)            100 (100 to 100)         1.25
110     1      sandbox CPU, s                 20.0 (20.0 to 20.0)      30.0 (30.0 to 30.0)      1.50

TARGET   MEASURED   BOUND          RESULT
time     1.20       at most 1.2    met
growth   1.18       at most 1      MISSED
cache    99.00      at least 100   MISSED

1 of 3 targets met
`
	if got.String() != want {
		t.Errorf("got:%s\nwant:%s", &got, want)
	}
}
