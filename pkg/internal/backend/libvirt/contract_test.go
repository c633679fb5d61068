package libvirt

import (
	"fmt"
	"regexp"
	"testing"

	"github.com/samber/lo"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
	"github.com/joiner-dev/joiner/pkg/internal/backend/backendtest"
	"github.com/joiner-dev/joiner/pkg/internal/backend/libvirt/domain"
	"github.com/joiner-dev/joiner/pkg/internal/dev/libvirtd"
)

var machineName = regexp.MustCompile(namePrefix + "[0-9a-f]{16}")

func TestContract(t *testing.T) {
	t.Parallel()
	backendtest.Run(t, func(t *testing.T) backendtest.Fixture {
		r := newRig(t, libvirtd.Options{})
		h := r.hosts[0]
		// The contract suite launches without waiting, so run a back end first to download the image.
		r.start().stop()
		var current *process
		return backendtest.Fixture{
			Class: r.class(),
			New: func() backend.Backend {
				current = &process{Backend: New(r.config, r.cluster), rig: r}
				return current.Backend
			},
			Finish: func() {
				r.eventually("the launches end", func() error {
					if d, ok := lo.Find(h.domains(), func(d domain.Info) bool {
						return lo.Contains([]phase{phaseDefined, phasePrepared}, parseOwnershipMetadata(d.Metadata).Phase)
					}); ok {
						return fmt.Errorf("%s is still under way", d.Name)
					}
					return nil
				})
			},
			// Report a machine for every disk and token too, so that the suite notices any that leak.
			Names: func() []string {
				return lo.Compact(lo.UniqMap(r.parts(), func(part string, _ int) string { return machineName.FindString(part) }))
			},
			AddForeign: func(name string) { h.define(domain.Spec{Name: name, CPUs: 1, MemoryMiB: 1024}) },
			BreakReads: func() func() {
				r.must(h.Kill())
				return func() {
					r.must(h.Restart(t.Context()))
					current.awaitHosts("Ready")
				}
			},
			Exhaust: func(string) { h.define(domain.Spec{Name: "database", CPUs: 1, MemoryMiB: 64 << 10}) },
		}
	})
}
