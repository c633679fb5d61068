package publish

import (
	"cmp"
	"slices"

	"github.com/samber/lo"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/controller/platform"
	"github.com/joiner-dev/joiner/pkg/internal/planning/offerings"
	"github.com/joiner-dev/joiner/pkg/internal/shared/snapshot"
)

// quotaScopes spells out the blocks that name only a quota. The plug-in could not, since it has no sizes of KAITO's platform.
func quotaScopes(p *platform.Platform, state offerings.State) []snapshot.QuotaScope {
	scopes := lo.Uniq(lo.FilterMap(state.Blocks, func(b offerings.Block, _ int) (backend.Scope, bool) { return b.Scope, b.Scope.Draw.Quota != "" }))
	if len(scopes) == 0 {
		return nil
	}
	inspections := lo.Map(state.Classes, func(c offerings.ClassState, _ int) backend.Inspection { return c.Inspection })
	if len(inspections) == 0 {
		inspections = append(inspections, p.Types.Inspect(p.Backend.NewNodeClass()))
	}
	return lo.Map(scopes, func(scope backend.Scope, _ int) snapshot.QuotaScope {
		spelled := snapshot.QuotaScope{Scope: scope}
		var sizes []backend.Size
		for _, in := range inspections {
			spelled.Quota = cmp.Or(spelled.Quota, in.Quotas[scope.Draw.Quota].Name)
			sizes = append(sizes, lo.Filter(in.Sizes, func(size backend.Size, _ int) bool {
				return slices.ContainsFunc(size.Offerings, func(o backend.Offering) bool { return scope.Covers(size.Name, &o) })
			})...)
		}
		slices.SortFunc(sizes, func(a, b backend.Size) int { return cmp.Or(cmp.Compare(a.CPUs, b.CPUs), cmp.Compare(a.Name, b.Name)) })
		spelled.Sizes = lo.UniqMap(sizes, func(size backend.Size, _ int) string { return size.Name })
		return spelled
	})
}
