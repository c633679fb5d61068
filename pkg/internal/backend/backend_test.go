package backend

import "testing"

func TestScopeCovers(t *testing.T) {
	offering := &Offering{Zone: "a", CapacityType: "spot", Draws: []QuotaUse{{"pools", 1}, {"cores", 8}}}
	for _, tc := range []struct {
		scope Scope
		want  bool
	}{
		{Scope{}, true},
		{Scope{Size: "big", Zone: "a", CapacityType: "spot"}, true},
		{Scope{Size: "small"}, false},
		{Scope{Size: "big", Zone: "b"}, false},
		{Scope{Size: "big", CapacityType: "on-demand"}, false},
		{Scope{Draw: QuotaUse{"cores", 4}}, true},
		{Scope{Draw: QuotaUse{"cores", 8}}, true},
		{Scope{Draw: QuotaUse{"cores", 9}}, false},
		{Scope{Draw: QuotaUse{"gpus", 1}}, false},
	} {
		if got := tc.scope.Covers("big", offering); got != tc.want {
			t.Errorf("%+v covers = %t, want %t", tc.scope, got, tc.want)
		}
	}
}

func TestQuotaShortage(t *testing.T) {
	quota := Quota{Used: 6, Limit: 10, Name: "vCPUs", Reason: ReasonQuotaExceeded, Remedy: "ask for more"}
	if got := quota.Shortage(QuotaUse{"cores", 4}); got != nil {
		t.Errorf("a draw that just fits: %v", got)
	}
	want := CapacityError{
		Cause: Cause{Reason: ReasonQuotaExceeded, Detail: "6 of 10 vCPUs in use, and 5 more needed", Remedy: "ask for more"},
		Scope: Scope{Draw: QuotaUse{"cores", 5}},
	}
	if got := quota.Shortage(QuotaUse{"cores", 5}); got == nil || *got != want {
		t.Errorf("shortage = %#v, want %#v", got, want)
	}
}
