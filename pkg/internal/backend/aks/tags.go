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
	return b.inEach(ctx, m, func(h poolLayout) error {
		return h.retag(ctx, m.ID, func(tags map[string]*string) {
			for _, key := range keys {
				maps.DeleteFunc(tags, func(k string, _ *string) bool { return strings.EqualFold(k, key) })
			}
			for key, value := range set {
				tags[key] = &value
			}
		})
	})
}

// checkWritable returns an error unless a machine may be written again. Any write resumes an upgrade that failed,
// and AKS does not always say what has failed. So a failed machine is written only to repeat Joiner's own failed write.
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
