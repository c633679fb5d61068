package repair

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// Each character is one look, 30 s after the last. Among the reports a dot is healthy and a
// letter an XID. Among the verdicts a dot is none, b a reboot and p a replacement.
func TestHistory(t *testing.T) {
	reasons := map[rune]string{'a': "XID48", 'b': "XID79", 'h': "XID13", 'r': "XID64"}
	for name, tc := range map[string]struct {
		overrides         Overrides
		reports, verdicts string
	}{
		"a lasting fault":         {nil, "aaaaaa", "....bb"},
		"a short fault":           {nil, ".a..........", "............"},
		"a fault that ends":       {nil, "aaaaa..", "....b.."},
		"reasons that take turns": {nil, "ababab", "....bb"},
		"flapping":                {nil, "a.a.a.a.a.....", ".......bbbbbb."},
		"rare blips":              {nil, strings.Repeat("aa"+strings.Repeat(".", 13), 4), strings.Repeat(".", 60)},
		"a harmless finding":      {nil, "hhhhhhhh", "........"},
		"the gravest code stands": {nil, "araaa", "....p"},
		"turned off":              {Overrides{"XIDErrors": off}, "aaaaaa", "......"},
		"no toleration":           {Overrides{"XIDErrors": 0}, ".a.a.", ".b.b."},
		"a longer toleration":     {Overrides{"XIDErrors": 3 * time.Minute}, "aaaaaaa", "......b"},
	} {
		h, opts, now := &history{}, defaults, start
		opts.Overrides = tc.overrides
		var got strings.Builder
		for _, report := range tc.reports {
			// The transition time is always new, so it is no help.
			c := condition("XIDErrors", "True", reasons[report], now)
			if report == '.' {
				c.Status = "False"
			}
			got.WriteByte(".bp"[h.observe([]corev1.NodeCondition{c}, now, opts).remedy])
			now = now.Add(30 * time.Second)
		}
		if got.String() != tc.verdicts {
			t.Errorf("%s: got %s, want %s", name, &got, tc.verdicts)
		}
	}
}

func TestWhatCountsAtTheFirstLook(t *testing.T) {
	for name, tc := range map[string]struct {
		since, countFrom time.Time
		dueAfter         time.Duration
	}{
		"the time before a restart":    {start.Add(-time.Hour), time.Time{}, 0},
		"not the time before a reboot": {start.Add(-time.Hour), start.Add(-30 * time.Second), 90 * time.Second},
		"no transition time":           {time.Time{}, time.Time{}, 2 * time.Minute},
		"a node whose clock is fast":   {start.Add(time.Hour), time.Time{}, 2 * time.Minute},
	} {
		h, conditions := &history{countFrom: tc.countFrom}, []corev1.NodeCondition{condition("GPUMissing", "True", "", tc.since)}
		var waited time.Duration
		for waited < time.Hour && h.observe(conditions, start.Add(waited), defaults).remedy == none {
			waited += 10 * time.Second
		}
		if waited != tc.dueAfter {
			t.Errorf("%s: due after %s, want %s", name, waited, tc.dueAfter)
		}
	}
}

func TestTheGravestFaultThatIsDueWins(t *testing.T) {
	h := &history{}
	conditions := []corev1.NodeCondition{condition("GPUMissing", "True", "", start), condition(corev1.NodeReady, "False", "", start)}
	for i, want := range []dueFault{{}, {reboot, "GPUMissing", "GPUMissing is True"}, {replace, corev1.NodeReady, "Ready is False"}} {
		if got := h.observe(conditions, start.Add(time.Duration(i)*5*time.Minute), defaults); got != want {
			t.Errorf("after %d minutes: got %v, want %v", 5*i, got, want)
		}
	}
}
