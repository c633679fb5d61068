package aks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	acs "github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/containerservice/armcontainerservice/v9"
	"github.com/samber/lo"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/backend/aks/catalog"
)

const (
	// fresh is how old the cluster's state and a machine's mark may be when it is removed or restarted.
	fresh = 5 * time.Second
	// listLag is how long a new machine may be missing from the list.
	listLag = time.Minute
)

// Launch implements backend.Machines.
func (b *Backend) Launch(ctx context.Context, req backend.Request) (backend.Machine, error) {
	mode := b.modeOf(req.Claim)
	m, err := b.launchIn(ctx, mode, req)
	// The user may have left a mode because AKS refuses it. A launch in it has then made nothing.
	if _, refused := errors.AsType[*backend.ConfigError](err); mode != b.cfg.Mode && (refused || hasStatus(err, http.StatusBadRequest, http.StatusNotFound)) {
		b.directory.forgetUnlisted(b.LaunchID(req.Owner))
		return b.launchIn(ctx, b.cfg.Mode, req)
	}
	return m, err
}

func (b *Backend) launchIn(ctx context.Context, mode catalog.Mode, req backend.Request) (backend.Machine, error) {
	id, spec := b.LaunchID(req.Owner), specOf(req.Class)
	// A create-only call guards one home. An earlier leader may have chosen another.
	if len(b.directory.homes(id)) > 0 || b.mayBeUnlisted(req.Claim) {
		homes, err := b.homesOf(ctx, id)
		if err != nil {
			return backend.Machine{}, err
		}
		homes = lo.Without(homes, b.intended(id, mode))
		if m, err := b.first(ctx, homes, id, poolLayout.read); !errors.Is(err, backend.ErrNotFound) {
			return m, err
		}
	}
	return b.launch(ctx, b.assign(id, mode), req, id, spec.CapacityReservationGroupID != "", func(c catalog.Cluster, s catalog.SKU) acs.AgentPool {
		return b.newPool(b.profileOf(req.Class, c, mode), s, req)
	})
}

func (b *Backend) launch(ctx context.Context, h poolLayout, req backend.Request, id backend.MachineID, reserved bool, body func(catalog.Cluster, catalog.SKU) acs.AgentPool) (backend.Machine, error) {
	s := b.sku(req.Size.Name)
	m, err := b.create(ctx, h, req, id, func(c catalog.Cluster) acs.AgentPool { return withNameLabel(id, req.Owner.Name, body(c, s)) })
	if err == nil {
		return m, nil
	}
	err = classify(err, attempt{sku: s, zone: req.Offering.Zone, capacityType: req.Offering.CapacityType, reserved: reserved})
	shortage, short := errors.AsType[*backend.CapacityError](err)
	_, refused := errors.AsType[*backend.ConfigError](err)
	if !short && !refused && !hasStatus(err, http.StatusPreconditionFailed, http.StatusConflict, http.StatusBadRequest) {
		return backend.Machine{}, err
	}
	if short && shortage.Scope.Draw.Quota != "" {
		b.usages.kick()
	}
	// The refusal may be about the claim's own machine, from an attempt whose answer was lost.
	switch m, getErr := h.read(ctx, id); {
	case getErr == nil:
		return m, nil
	case errors.Is(getErr, backend.ErrNotFound), isDenied(getErr):
		return backend.Machine{}, err
	default:
		return backend.Machine{}, getErr
	}
}

func (b *Backend) create(ctx context.Context, h poolLayout, req backend.Request, id backend.MachineID, body func(catalog.Cluster) acs.AgentPool) (backend.Machine, error) {
	c, err := b.knownCluster(ctx)
	if err != nil {
		return backend.Machine{}, err
	}
	if err := b.ledger.reserve(id, req.Offering.Draws); err != nil {
		return backend.Machine{}, err
	}
	images, wanted := b.images.get().value, body(c)
	created, err := h.create(ctx, id, wanted, req)
	b.ledger.settle(id, err == nil)
	if err != nil {
		return backend.Machine{}, err
	}
	m, ours := b.machineOf(h, created)
	if !ours {
		return backend.Machine{}, fmt.Errorf("new machine %s came back without its tags", id)
	}
	if b.fleet.launched(m.Build, images[imageFamily(m.Build.Image)], lo.FromPtr(wanted.Properties.NodeImageVersion), c.Version) {
		b.revision.Add(1)
	}
	return m, nil
}

// Get implements backend.Machines.
func (b *Backend) Get(ctx context.Context, id backend.MachineID) (backend.Machine, error) {
	homes, err := b.homesOf(ctx, id)
	if err != nil {
		return backend.Machine{}, err
	}
	m, err := b.first(ctx, homes, id, poolLayout.get)
	// The VMs of a cluster that is stopping or being upgraded may come back.
	if err == nil && m.State == backend.Lost {
		if err := b.settled(ctx); err != nil {
			return backend.Machine{}, err
		}
	}
	return m, err
}

// first returns the machine from the first home that has it. It is missing only if each home says so.
func (b *Backend) first(ctx context.Context, homes []poolLayout, id backend.MachineID, read func(poolLayout, context.Context, backend.MachineID) (backend.Machine, error)) (backend.Machine, error) {
	var doubt error
	for _, h := range homes {
		m, err := read(h, ctx, id)
		if err == nil {
			b.directory.note(id, h)
			return m, nil
		}
		if !errors.Is(err, backend.ErrNotFound) {
			doubt = cmp.Or(doubt, err)
		}
	}
	return backend.Machine{}, cmp.Or(doubt, backend.ErrNotFound)
}

// inEach makes a change in every home that has the machine.
func (b *Backend) inEach(ctx context.Context, m backend.Machine, change func(poolLayout) error) error {
	// Changing or deleting such a pool as a whole would reach its other machines.
	if m.Group != "" && m.Group != b.own.pool(m.ID) && !sharedName.MatchString(string(m.Group)) {
		return fmt.Errorf("machine %s is in agent pool %s, which is neither its own nor a pool of single machines", m.ID, m.Group)
	}
	homes, err := b.homesOf(ctx, m.ID)
	if err != nil {
		return err
	}
	changed, foreign := false, error(nil)
	for _, h := range homes {
		switch err := change(h); {
		case err == nil:
			changed = true
		case errors.Is(err, backend.ErrForeign):
			foreign = err
		case !errors.Is(err, backend.ErrNotFound):
			return err
		}
	}
	if changed {
		return nil
	}
	return cmp.Or(foreign, backend.ErrNotFound)
}

// Delete implements backend.Machines.
func (b *Backend) Delete(ctx context.Context, m backend.Machine) error {
	if err := b.settled(ctx); err != nil {
		return err
	}
	return b.inEach(ctx, m, func(h poolLayout) error { return h.remove(ctx, m.ID) })
}

// checkMark returns an error unless the machine still has Joiner's mark.
// A fresh list vouches for it, which halves the calls when many machines go at once.
func (b *Backend) checkMark(ctx context.Context, h poolLayout, id backend.MachineID) error {
	if b.directory.listedWithin(id, h, fresh) {
		return nil
	}
	_, err := h.read(ctx, id)
	return err
}

// settled returns an error while AKS is at work on the cluster. Deleting a pool then can leave the cluster Failed.
func (b *Backend) settled(ctx context.Context) error {
	c, err := b.cluster.within(ctx, fresh)
	if err == nil && c.DeletionFreeze != "" {
		return fmt.Errorf("waiting, because %s", c.DeletionFreeze)
	}
	return err
}

// CanReboot implements backend.Machines.
func (b *Backend) CanReboot() bool { return b.cfg.Reboot }

// Reboot implements backend.Machines. AKS has no call for it, so it goes to Compute.
func (b *Backend) Reboot(ctx context.Context, m backend.Machine, providerID string) error {
	if err := b.settled(ctx); err != nil {
		return err
	}
	if err := b.inEach(ctx, m, func(h poolLayout) error { return b.checkMark(ctx, h, m.ID) }); err != nil {
		return err
	}
	vm, ok := b.parseProviderID(providerID)
	if !ok || vm.machine != m.ID || !strings.EqualFold(vm.resourceGroup, b.cluster.get().value.NodeGroup) {
		return &backend.ConfigError{Cause: backend.Cause{Reason: "RebootRefused", Detail: fmt.Sprintf("%s is no VM of machine %s", providerID, m.ID)}}
	}
	var err error
	if vm.scaleSet != "" {
		_, err = b.api.scaleSetVMs.BeginRestart(ctx, vm.resourceGroup, vm.scaleSet, vm.id, nil)
	} else {
		_, err = b.api.vms.BeginRestart(ctx, vm.resourceGroup, vm.id, nil)
	}
	switch err = explain(err); {
	case err == nil:
		return nil
	case isDenied(err), hasStatus(err, http.StatusBadRequest, http.StatusNotFound, http.StatusConflict):
		return &backend.ConfigError{Cause: backend.Cause{Reason: "RebootRefused", Detail: fmt.Sprintf("Azure refused to restart %s (%s)", cmp.Or(vm.scaleSet, vm.id), err)}}
	default:
		return fmt.Errorf("restarting %s, %w", cmp.Or(vm.scaleSet, vm.id), err)
	}
}
