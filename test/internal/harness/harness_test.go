package harness

import (
	"strings"
	"testing"
)

func TestTroubleLine(t *testing.T) {
	for line, want := range map[string]bool{
		`{"error":"nodes is forbidden: User \"system:serviceaccount:ns:joiner\" cannot list resource"}`:           true,
		`pods "a" is forbidden: User "system:serviceaccount:ns:joiner" cannot get resource`:                       true,
		`nodes "a" is forbidden: cannot set an ownerRef on a resource you can't delete`:                           true,
		`nodeclaims "a" is forbidden: cannot set blockOwnerDeletion in this case because cannot find RESTMapping`: false,
		`nodes "a" is forbidden: cannot set blockOwnerDeletion if an ownerReference refers to`:                    true,
		`panic: runtime error: index out of range`:                                                                true,
		`fatal error: concurrent map writes`:                                                                      true,
		`{"level":"ERROR","message":"Observed a panic"}`:                                                          true,
		`{"error":"RESPONSE 403: 403 Forbidden"}`:                                                                 false,
		`events "a" is forbidden: unable to create new content in namespace b`:                                    false,
	} {
		if got := troubleLine.MatchString("before\n" + line + "\nafter\n"); got != want {
			t.Errorf("trouble in %s = %t, want %t", line, got, want)
		}
	}
}

func TestSumSeries(t *testing.T) {
	const exposition = `# TYPE launches counter
launches{size="a",result="ok"} 2
launches{size="b",result="ok"} 3
launches{size="b",result="failed"} 5
# TYPE seconds histogram
seconds_bucket{le="+Inf"} 7
seconds_sum 1.5
seconds_count 7
`
	for _, tc := range []struct {
		name    string
		labels  []string
		want    float64
		missing bool
	}{
		{name: "launches", want: 10},
		{name: "launches", labels: []string{"result=ok"}, want: 5},
		{name: "launches", labels: []string{"result=ok", "size=b"}, want: 3},
		{name: "launches", labels: []string{"size=c"}, missing: true},
		{name: "seconds", want: 7},
		{name: "other", missing: true},
	} {
		got, err := sumSeries(strings.NewReader(exposition), tc.name, tc.labels)
		if got != tc.want || (err != nil) != tc.missing {
			t.Errorf("%s%v = %v, %v; want %v, missing: %t", tc.name, tc.labels, got, err, tc.want, tc.missing)
		}
	}
}
