package tags

import "testing"

func TestDiff(t *testing.T) {
	type tags = map[string]string
	for name, tc := range map[string]struct {
		wanted  tags
		applied []string
		live    tags
		want    string
	}{
		"nothing":                {},
		"in line":                {tags{"a": "1"}, []string{"a"}, tags{"a": "1"}, ""},
		"another's tag survives": {nil, nil, tags{"theirs": "1"}, ""},
		"removed already":        {nil, []string{"a"}, nil, ""},
		"keys have no case":      {tags{"Team": "ml"}, []string{"team"}, tags{"TEAM": "ml"}, ""},
		"two spellings settle":   {tags{"A": "1", "a": "2"}, []string{"A", "a"}, tags{"a": "1"}, ""},
		"values have case":       {tags{"a": "x"}, nil, tags{"a": "X"}, "Tags changed a"},
		"an empty value":         {tags{"a": ""}, nil, nil, "Tags added a"},
		"taken off by another":   {tags{"a": "1"}, []string{"a"}, nil, "Tags added a"},
		"all at once": {tags{"b": "secret", "a": "1", "c": "2"}, []string{"Old", "c"}, tags{"c": "1", "old": "1", "theirs": "1"},
			"Tags added a, b; changed c; removed Old"},
	} {
		if got := diff(tc.wanted, tc.applied, tc.live); got.empty() != (tc.want == "") || !got.empty() && got.String() != tc.want {
			t.Errorf("%s: got %q, want %q", name, got, tc.want)
		}
	}
}
