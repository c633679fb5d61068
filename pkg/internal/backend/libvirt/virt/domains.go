package virt

import (
	"context"
	"fmt"

	"github.com/digitalocean/go-libvirt"

	"github.com/joiner-dev/joiner/pkg/internal/backend/libvirt/domain"
)

// Domains returns all domains, running or not. It fails rather than return a partial list.
func (h *Host) Domains(ctx context.Context) ([]domain.Info, error) {
	return query(ctx, h, func(l *libvirt.Libvirt) ([]domain.Info, error) {
		listed, _, err := l.ConnectListAllDomains(1, 0)
		if err != nil {
			return nil, err
		}
		var all []domain.Info
		for _, d := range listed {
			info, err := describe(l, d, 0)
			if err == nil && info.Active {
				var stored domain.Info
				stored, err = describe(l, d, libvirt.DomainXMLInactive)
				info = info.With(stored)
			}
			if hasCode(err, libvirt.ErrNoDomain) {
				continue // The domain was removed after it was listed.
			} else if err != nil {
				return nil, fmt.Errorf("reading domain %s: %w", d.Name, err)
			}
			all = append(all, info)
		}
		return all, nil
	})
}

func describe(l *libvirt.Libvirt, d libvirt.Domain, flags libvirt.DomainXMLFlags) (domain.Info, error) {
	text, err := l.DomainGetXMLDesc(d, flags)
	if err != nil {
		return domain.Info{}, err
	}
	return domain.Parse(text)
}

// Define creates or updates a domain's definition. libvirt refuses it if a domain with another UUID has the same name.
func (h *Host) Define(ctx context.Context, spec domain.Spec) error {
	text, err := spec.XML()
	if err != nil {
		return refuse("domain %s cannot be defined: %s", spec.Name, err)
	}
	return h.do(ctx, func(l *libvirt.Libvirt) error {
		_, err := l.DomainDefineXML(text)
		return err
	})
}

func (h *Host) onDomain(ctx context.Context, name string, f func(*libvirt.Libvirt, libvirt.Domain) error) error {
	return h.do(ctx, func(l *libvirt.Libvirt) error {
		d, err := l.DomainLookupByName(name)
		if err != nil {
			return err
		}
		return f(l, d)
	})
}

// SetMetadata replaces Joiner's metadata element in both the running domain and its stored definition.
func (h *Host) SetMetadata(ctx context.Context, name, xml string) error {
	return h.onDomain(ctx, name, func(l *libvirt.Libvirt, d libvirt.Domain) (err error) {
		// A stopped domain has no live state and a transient one has no stored definition. libvirt rejects a flag for either.
		const live, stored = libvirt.DomainAffectLive, libvirt.DomainAffectConfig
		for _, halves := range []libvirt.DomainModificationImpact{live | stored, stored, live} {
			err = l.DomainSetMetadata(d, int32(libvirt.DomainMetadataElement), []string{xml}, []string{"joiner"}, []string{domain.Namespace}, halves)
			if !hasCode(err, libvirt.ErrOperationInvalid) {
				break
			}
		}
		return err
	})
}

// Start starts a domain unless it is running, and sets it to start whenever the host boots.
func (h *Host) Start(ctx context.Context, name string) error { return h.onDomain(ctx, name, start) }

func start(l *libvirt.Libvirt, d libvirt.Domain) error {
	if err := l.DomainSetAutostart(d, 1); err != nil {
		return err
	}
	return unlessAlready(l, d, true, l.DomainCreate(d))
}

// Stop powers a domain off at once, without a clean shutdown. It does nothing to a stopped domain.
func (h *Host) Stop(ctx context.Context, name string) error { return h.onDomain(ctx, name, stop) }

func stop(l *libvirt.Libvirt, d libvirt.Domain) error {
	return unlessAlready(l, d, false, l.DomainDestroy(d))
}

// unlessAlready returns err, or nil if the call failed only because the domain was already in the wanted state.
func unlessAlready(l *libvirt.Libvirt, d libvirt.Domain, wantActive bool, err error) error {
	if !hasCode(err, libvirt.ErrOperationInvalid) {
		return err
	}
	if active, checkErr := l.DomainIsActive(d); checkErr != nil || (active == 1) == wantActive {
		return checkErr
	}
	return err
}

// Reboot hard-resets a running domain, because a broken guest may ignore a request. It stops and starts one in any other state.
func (h *Host) Reboot(ctx context.Context, name string) error {
	return h.onDomain(ctx, name, func(l *libvirt.Libvirt, d libvirt.Domain) error {
		state, _, err := l.DomainGetState(d, 0)
		if err != nil {
			return err
		} else if libvirt.DomainState(state) == libvirt.DomainRunning {
			return l.DomainReset(d, 0)
		}
		if err := stop(l, d); err != nil {
			return err
		}
		return start(l, d)
	})
}

// Undefine removes a domain that is off, with its UEFI variables and saved state.
func (h *Host) Undefine(ctx context.Context, name string) error {
	return h.onDomain(ctx, name, func(l *libvirt.Libvirt, d libvirt.Domain) error {
		// libvirt would undefine a running domain but leave it running.
		if active, err := l.DomainIsActive(d); err != nil {
			return err
		} else if active == 1 {
			return refuse("domain %s is still running", name)
		}
		return l.DomainUndefineFlags(d, libvirt.DomainUndefineNvram|libvirt.DomainUndefineManagedSave|
			libvirt.DomainUndefineSnapshotsMetadata|libvirt.DomainUndefineCheckpointsMetadata)
	})
}
