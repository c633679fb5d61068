package aks

import (
	"strconv"
	"testing"

	"github.com/samber/lo"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend/aks/catalog"
)

func TestListPricesAreTheRecordedOnes(t *testing.T) {
	recorded := lo.KeyBy(recordedRows(t, "prices-eastus-2026.csv"), func(row map[string]string) string { return row["size"] })
	for _, size := range catalog.InspectListed(&v1alpha1.AzureNodeClass{}, catalog.ListRegion).Sizes {
		// A size that the recording lacks has no price.
		want, _ := strconv.ParseFloat(recorded[size.Name]["usd_per_hour"], 64)
		if got := size.Offerings[0].Price; got != want {
			t.Errorf("%s costs %v, want %v", size.Name, got, want)
		}
	}
}
