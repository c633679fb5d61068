package libvirt

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/joiner-dev/joiner/pkg/internal/backend/libvirt/virt"
)

const (
	imageSuffix = ".qcow2"
	// stallTimeout is how long a download may make no progress before it is cancelled.
	stallTimeout = 2 * time.Minute
	// badImagePause is how long to wait before retrying a URL that served an unusable file, such as one with the wrong checksum.
	badImagePause = 15 * time.Minute
)

var errStalled = fmt.Errorf("the download made no progress for %s", stallTimeout)

type imageKey struct{ pool, sha256 string }

// download tracks the copying of one image to one storage pool. Backend.mu guards its fields.
type download struct {
	url    string
	cancel context.CancelFunc
	// err is why the last attempt failed. It stays set during the next attempt, so that the NodeClass keeps showing it.
	err error
	// retryAt is the earliest time for the next attempt. It is zero while an attempt is running.
	retryAt time.Time
}

// imagePrefix includes a hash of the cluster ID, so that clusters that share a pool never delete each other's images.
func (b *Backend) imagePrefix() string { return namePrefix + "image-" + digest(b.clusterID)[:8] + "-" }

func (b *Backend) imageName(sha256 string) string { return b.imagePrefix() + sha256 + imageSuffix }

// syncDownloads starts or retries a download for each image in urls, and cancels all others. The caller must hold b.mu.
func (b *Backend) syncDownloads(h *host, urls map[imageKey]string) {
	for key, d := range h.downloads {
		if urls[key] != d.url {
			d.cancel()
			delete(h.downloads, key)
			b.revision.Add(1)
		}
	}
	for key, source := range urls {
		d := h.downloads[key]
		if d == nil {
			d = &download{url: source}
			h.downloads[key] = d
		} else if d.retryAt.IsZero() || time.Now().Before(d.retryAt) {
			continue
		}
		ctx, cancel := context.WithCancel(b.background)
		d.cancel, d.retryAt = cancel, time.Time{}
		uuid := h.facts.UUID
		b.spawn(func(context.Context) {
			defer cancel()
			err := b.fetch(ctx, h, uuid, key, source)
			if err == nil {
				log.FromContext(ctx).Info("put image on libvirt host", "uri", h.uri, "pool", key.pool, "sha256", key.sha256)
				wakeUp(h.wake)
			}
			b.mu.Lock()
			defer b.mu.Unlock()
			d.err, d.retryAt = err, time.Now().Add(lo.Ternary(errors.Is(err, virt.ErrBadImage), badImagePause, b.cfg.Refresh))
			b.revision.Add(1)
		})
	}
}

// fetch streams an image from its URL through the controller to the host, and verifies its checksum on the way.
func (b *Backend) fetch(ctx context.Context, h *host, hostUUID string, key imageKey, source string) error {
	name := b.imageName(key.sha256)
	release, err := b.locks.Acquire(ctx, path.Join(hostUUID, key.pool, name))
	if err != nil {
		return err
	}
	defer release()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(stallTimeout, func() { cancel(errStalled) })
	defer watchdog.Stop()
	if has, err := h.virt.HasImage(ctx, key.pool, name); has || err != nil {
		return err
	}

	req, err := http.NewRequestWithContext(ctx, http.MethodGet, source, nil)
	if err != nil {
		return withoutURL(err)
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return withoutURL(err)
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answered %s", req.URL.Host, resp.Status)
	}
	err = h.virt.PutImage(ctx, key.pool, name, key.sha256, resp.ContentLength, watchedReader{resp.Body, watchdog})
	if countCall("put_image", err); err != nil && errors.Is(context.Cause(ctx), errStalled) {
		return errStalled
	}
	return err
}

// withoutURL removes the URL from an error, because the URL's query may contain an access token.
func withoutURL(err error) error {
	if wrapper, ok := errors.AsType[*url.Error](err); ok {
		return wrapper.Err
	}
	return err
}

type watchedReader struct {
	io.Reader
	watchdog *time.Timer
}

func (p watchedReader) Read(into []byte) (int, error) {
	p.watchdog.Reset(stallTimeout)
	return p.Reader.Read(into)
}

// deleteUnusedImages deletes this cluster's images from the pool, except those that a NodeClass, a domain or a disk still uses.
func (b *Backend) deleteUnusedImages(ctx context.Context, h *host, pool string) error {
	// Holding the URI's lock stops a launch from choosing an image between the check and the delete.
	release, err := b.locks.Acquire(ctx, h.uri)
	if err != nil {
		return err
	}
	defer release()
	volumes, err := h.virt.Volumes(ctx, pool)
	if err != nil {
		return err
	}
	needed := sets.New(lo.Map(volumes, func(v virt.Volume, _ int) string { return path.Base(v.BackingPath) })...)
	b.mu.Lock()
	for _, class := range b.classes {
		needed.Insert(b.imageName(class.Spec.Image.SHA256))
	}
	for _, g := range h.guests {
		needed.Insert(b.imageName(g.ownership.Image))
	}
	b.mu.Unlock()

	var errs []error
	for _, v := range volumes {
		if strings.HasPrefix(v.Name, b.imagePrefix()) && strings.HasSuffix(v.Name, imageSuffix) && !needed.Has(v.Name) {
			errs = append(errs, h.virt.DeleteImage(ctx, pool, v.Name))
		}
	}
	return errors.Join(errs...)
}
