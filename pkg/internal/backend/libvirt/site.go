package libvirt

import (
	"context"
	"errors"
	"maps"
	"reflect"
	"time"

	"github.com/samber/lo"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend/libvirt/virt"
)

// siteKey is what one class needs on one host.
type siteKey struct {
	imageKey
	bridge, network string
}

func siteOf(class *v1alpha1.LibvirtNodeClass, h v1alpha1.LibvirtHost) siteKey {
	return siteKey{imageKey{poolOf(h), class.Spec.Image.SHA256}, class.Spec.Network.Bridge, class.Spec.Network.Name}
}

// site is what a host has of that.
type site struct {
	poolPath string
	space    space
	// writtenGiB is the space that each volume takes.
	writtenGiB map[string]int64
	hasImage   bool
	// poolFault and networkFault are libvirt's words for what is wrong, if anything is.
	poolFault, networkFault string
	checked                 time.Time
}

func (s site) ready() bool { return s.poolFault == "" && s.networkFault == "" && s.hasImage }

// prepare checks the host for each class that has it, fetches the images that it lacks, and drops those that nothing needs.
func (b *Backend) prepare(ctx context.Context, h *host) error {
	// urls has none for a host in maintenance, which gets no new image.
	urls := map[siteKey]string{}
	b.mu.Lock()
	for _, class := range b.classes {
		for _, spec := range class.Spec.Hosts {
			if key := siteOf(class, spec); spec.URI == h.uri {
				urls[key] = max(urls[key], lo.Ternary(spec.Maintenance, "", class.Spec.Image.URL))
			}
		}
	}
	known := maps.Clone(h.sites)
	b.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, b.cfg.Timeout)
	defer cancel()
	sites, pools := map[siteKey]site{}, map[string]bool{}
	for key := range urls {
		s := known[key]
		if stale := time.Since(s.checked) >= b.cfg.Refresh; stale || !s.ready() {
			var err error
			if s, err = b.check(ctx, h, key); err != nil {
				return err
			}
			pools[key.pool] = pools[key.pool] || stale && s.poolFault == ""
		}
		sites[key] = s
	}

	b.mu.Lock()
	if !maps.EqualFunc(h.sites, sites, func(a, b site) bool { a.checked = b.checked; return reflect.DeepEqual(a, b) }) {
		b.revision.Add(1)
	}
	h.sites = sites
	missing := lo.PickBy(urls, func(key siteKey, url string) bool {
		return url != "" && sites[key].poolFault == "" && !sites[key].hasImage
	})
	b.syncDownloads(h, lo.MapKeys(missing, func(_ string, key siteKey) imageKey { return key.imageKey }))
	b.mu.Unlock()

	var errs []error
	for pool := range lo.PickByValues(pools, []bool{true}) {
		errs = append(errs, b.dropImages(ctx, h, pool))
	}
	return errors.Join(errs...)
}

// check returns an error only if the host did not answer.
func (b *Backend) check(ctx context.Context, h *host, key siteKey) (site, error) {
	s := site{checked: time.Now()}
	pool, poolErr := h.virt.Pool(ctx, key.pool)
	if poolErr == nil {
		s.poolPath, s.space = pool.Path, space{totalGiB: pool.CapacityBytes / gibibyte, freeGiB: pool.AvailableBytes / gibibyte}
		s.hasImage, poolErr = h.virt.HasImage(ctx, key.pool, b.imageName(key.sha256))
	}
	if poolErr == nil {
		var volumes []virt.Volume
		volumes, poolErr = h.virt.Volumes(ctx, key.pool)
		s.writtenGiB = lo.Associate(volumes, func(v virt.Volume) (string, int64) { return v.Name, v.WrittenBytes / gibibyte })
	}
	networkErr := h.virt.CheckNetwork(ctx, key.bridge, key.network)
	for fault, err := range map[*string]error{&s.poolFault: poolErr, &s.networkFault: networkErr} {
		if err != nil && !refused(err) {
			return site{}, err
		} else if err != nil {
			*fault = err.Error()
		}
	}
	return s, nil
}
