package aks

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

// Tags implements backend.Tagger.
func (b *Backend) Tags(class backend.NodeClass) map[string]string {
	return lo.MapValues(specOf(class).Tags, func(value v1alpha1.TagValue, _ string) string { return string(value) })
}

// Retag implements backend.Tagger.
func (b *Backend) Retag(ctx context.Context, m backend.Machine, set map[string]string, remove []string) error {
	keys := slices.Concat(remove, lo.Keys(set))
	if key, found := lo.Find(keys, func(k string) bool { return strings.HasPrefix(strings.ToLower(k), tagPrefix) }); found {
		return &backend.ConfigError{Cause: backend.Cause{Reason: "TagReserved", Detail: fmt.Sprintf("the tag %s is part of Joiner's ownership mark, and cannot change", key)}}
	}
	return b.editTags(ctx, m, keys, set)
}

// editTags removes the tags with the given keys, ignoring case, and then adds those in set.
func (b *Backend) editTags(ctx context.Context, m backend.Machine, remove []string, set map[string]string) error {
	return b.inEachLayout(ctx, m, func(layout poolLayout) error {
		return layout.retag(ctx, m.ID, func(tags map[string]*string) {
			for _, key := range remove {
				maps.DeleteFunc(tags, func(k string, _ *string) bool { return strings.EqualFold(k, key) })
			}
			for key, value := range set {
				tags[key] = &value
			}
		})
	})
}

// checkWritable returns an error unless it is safe to update the machine. Any write resumes a failed upgrade, and AKS does
// not always say which operation failed. So Joiner writes to a failed machine only to retry its own failed change of tags.
func (b *Backend) checkWritable(ctx context.Context, m backend.Machine) error {
	switch {
	case m.State.Changing():
		return fmt.Errorf("machine %s is %s", m.ID, m.State)
	case m.UpgradeFailed, m.State == backend.Failed && !b.operations.retagFailed(ctx, m.ID):
		return fmt.Errorf("AKS's last operation on machine %s failed, and any change would resume it, which may reimage the node", m.ID)
	default:
		return nil
	}
}
