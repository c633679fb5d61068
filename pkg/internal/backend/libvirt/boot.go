package libvirt

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/samber/lo"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/backend/libvirt/nodejoin/bootstrap"
)

// startTimeout is long because a guest with GPUs has all of its memory pinned before it starts.
const startTimeout = 10 * time.Minute

// job is what this process knows of the work on a machine. Backend.mu guards its fields.
type job struct {
	busy bool
	// err is why the last try failed. A *backend.CapacityError is final, and any other is retried.
	err error
}

func (j *job) failedForGood() bool {
	_, final := errors.AsType[*backend.CapacityError](j.err)
	return final
}

// resumeLaunches carries on each launch of the host's that is not done, whichever process began it.
func (b *Backend) resumeLaunches(h *host) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.jobs = lo.PickBy(b.jobs, func(name string, j *job) bool { return j.busy || b.hostOf(name) != nil })
	for _, g := range h.guests {
		// One without a claim is left for garbage collection.
		if !g.ours || g.ownership.Phase != phaseDefined && g.ownership.Phase != phasePrepared || !lo.HasKey(b.claims, g.Name) || b.hostOf(g.Name) != h {
			continue
		}
		j := b.job(g.Name)
		if j.busy || j.failedForGood() {
			continue
		}
		j.busy = true
		b.spawn(func(ctx context.Context) {
			err := b.boot(ctx, h, g.Name)
			if err != nil && ctx.Err() == nil {
				log.FromContext(ctx).Error(err, "failed starting machine", "machine", g.Name)
			}
			b.mu.Lock()
			defer b.mu.Unlock()
			j.busy, j.err = false, err
		})
	}
}

// job needs b.mu.
func (b *Backend) job(name string) *job {
	if b.jobs[name] == nil {
		b.jobs[name] = &job{}
	}
	return b.jobs[name]
}

// boot takes a domain from wherever its mark says that it stands to started.
func (b *Backend) boot(ctx context.Context, h *host, name string) error {
	release, err := b.locks.acquire(ctx, name)
	if err != nil {
		return err
	}
	defer release()
	if err := b.read(ctx, h); err != nil {
		return err
	}
	b.mu.Lock()
	g, _ := h.guest(name)
	b.mu.Unlock()
	if !g.ours || g.ownership.Phase != phaseDefined && g.ownership.Phase != phasePrepared {
		return nil
	}

	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	// A guest that runs has its disk in use, whatever the mark says.
	if !g.Active && g.ownership.Phase == phaseDefined {
		err = b.createTokenAndVolumes(ctx, h, name, g.ownership)
	}
	if err == nil && !g.Active {
		err = h.virt.Start(ctx, name)
	}
	if err == nil {
		err = b.setPhase(ctx, h, name, g.ownership, phaseStarted)
	}
	b.mu.Lock()
	for _, device := range g.Devices {
		h.refusedDevices[device] = refused(err)
	}
	b.mu.Unlock()
	if countCall("start", err); refused(err) {
		return g.ownership.capacityError(err)
	} else if err != nil {
		return err
	}
	return b.read(ctx, h)
}

// createTokenAndVolumes makes the token, the disk and the seed. No guest has seen what an earlier try left, so each replaces it.
func (b *Backend) createTokenAndVolumes(ctx context.Context, h *host, name string, m ownershipMetadata) error {
	b.mu.Lock()
	class := b.classes[m.Class]
	b.mu.Unlock()
	if class == nil {
		return fmt.Errorf("NodeClass %s is gone", m.Class)
	}
	cluster, err := b.discoverNow(ctx, endpointOf(class))
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 3*b.cfg.Timeout)
	defer cancel()
	token, err := b.cluster.Issue(ctx, m.Claim, m.ClaimUID, class.Spec.Join)
	if err != nil {
		return err
	}
	kubelet, _ := bootstrap.KubeletFor(m.Shape.CPUs, m.Shape.MemoryMiB, m.Shape.DiskMiB*mebibyte)
	seed, err := bootstrap.Seed(class.Spec.Join, class.Spec.UserData, cluster, token, bootstrap.Node{
		Name: name, ProviderID: scheme + name, MAC: macOf(name), Labels: m.Labels, Taints: m.Taints,
		Address: m.Address, Gateway: m.Gateway, DNS: m.DNS, Kubelet: kubelet,
	})
	if err != nil {
		return err
	}
	if err := h.virt.CreateOverlay(ctx, m.Pool, diskOf(name), b.imageName(m.Image), m.Shape.DiskMiB*mebibyte); err != nil {
		return err
	}
	if err := h.virt.PutVolume(ctx, m.Pool, seedOf(name), seed); err != nil {
		return err
	}
	return b.setPhase(ctx, h, name, m, phasePrepared)
}

func (b *Backend) setPhase(ctx context.Context, h *host, name string, m ownershipMetadata, to phase) error {
	m.Phase = to
	return h.virt.SetMetadata(ctx, name, m.xml())
}
