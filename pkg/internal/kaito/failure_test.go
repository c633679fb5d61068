package kaito

import (
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

func TestCauseKeepsTheRemedyWithinKAITOsLimit(t *testing.T) {
	reword := func(reason, message string) (string, string) {
		stored := &metav1.ObjectMeta{Annotations: map[string]string{v1alpha1.AnnotationLaunchFailure: reason + ": " + message}}
		cause := new(Backend).WordFailure(*backend.LaunchFailure(stored))
		return cause.Reason, cause.Error()
	}
	azure := " (" + strings.Repeat("words ", 100) + ")"
	for _, tc := range []struct{ reason, message, wantReason, remedy string }{
		{"QuotaExceeded", "no room for Standard_NC24ads_A100_v4: 0 of 0 Standard NCADS_A100_v4 Family vCPUs in southcentralus in use, and 24 more needed; " +
			"request more under Quotas in the Azure portal, or allow other sizes", "QuotaExceeded", "24 more needed; request more under Quotas in the Azure portal"},
		{"SoldOut", "Azure has no on-demand Standard_NC24ads_A100_v4; allow more sizes or zones, or wait" + azure, "SoldOut", "change instanceType, or wait"},
		{"SoldOut", "Azure has none" + azure + "; next try after 2026-01-01T01:00:00Z", "SoldOut", "next try after 2026-01-01T01:00:00Z"},
		{"NoMatchingSize", "no size in eastus meets it" + azure, "UnknownInstanceType", "change instanceType"},
		{"SizeUnusable", "Standard_NC6 is not available to the subscription", "UnknownInstanceType", "change instanceType"},
	} {
		reason, message := reword(tc.reason, tc.message)
		if reason != tc.wantReason || len(message) > 256 || !strings.Contains(message, tc.remedy) || !strings.HasPrefix(message, unavailable) {
			t.Errorf("%s gave %s: %q", tc.reason, reason, message)
		}
	}
	if reason, message := reword("PolicyDenied", "no"); reason != "PolicyDenied" || message != "no" {
		t.Errorf("a refusal gave %s: %q", reason, message)
	}
}
