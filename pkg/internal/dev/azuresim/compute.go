package azuresim

import (
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"strings"
)

var locationFilter = regexp.MustCompile(`^location eq '([^']+)'$`)

func (s *Sim) listSKUs(r *request) *reply {
	filter := r.URL.Query().Get("$filter")
	location := locationFilter.FindStringSubmatch(filter)
	if filter != "" && location == nil {
		return armError(http.StatusBadRequest, "InvalidParameter", "The filter %q is not supported: only location eq '{region}' is.", filter)
	}
	entries := []json.RawMessage{}
	for _, sku := range s.catalog.SKUs {
		if location != nil && !sku.In(location[1]) || sku.Size != nil && s.faults.dropped[sku.Size.Name] {
			continue
		}
		entry := sku.Raw
		if sku.Size != nil {
			if count, misreported := s.faults.gpuCounts[sku.Size.Name]; misreported {
				var err error
				if entry, err = sku.ReportingGPUs(count); err != nil {
					return armError(http.StatusInternalServerError, "InternalServerError", "%v", err)
				}
			}
		}
		entries = append(entries, entry)
	}
	return jsonReply(http.StatusOK, list[json.RawMessage]{Value: entries})
}

func (s *Sim) restartVM(r *request) *reply {
	p, v := s.findVM(func(p *pool, v *vm) bool {
		return v.listed() && strings.EqualFold(vmID(s.nodeGroup, p, v)+"/restart", r.URL.Path)
	})
	switch {
	case v == nil && r.PathValue("scaleSet") == "":
		return armError(http.StatusNotFound, "ResourceNotFound", "The Resource 'Microsoft.Compute/virtualMachines/%s' was not found.", r.PathValue("vm"))
	case v == nil:
		return armError(http.StatusNotFound, "NotFound", "The scale set %s has no instance %s.", r.PathValue("scaleSet"), r.PathValue("vm"))
	case !v.booted, p.state == stateDeleting, s.faults.cluster.halted():
		return armError(http.StatusConflict, "OperationNotAllowed", "The VM %s cannot be restarted, because it is not running.", v.name)
	}
	s.calls.Restarts++
	op := s.newOperation()
	if s.faults.restartFails {
		s.after(restartTime, func() {
			op.finish(s.now, detail("InternalExecutionError", "The VM %s could not be restarted.", v.name))
		})
	} else {
		v.down = true
		s.after(restartTime, func() {
			s.boot(p, v)
			op.finish(s.now, nil)
		})
	}
	poll := fmt.Sprintf("%s/subscriptions/%s/providers/Microsoft.Compute/locations/%s/operations/%s?api-version=%s",
		r.origin(), SubscriptionID, s.Region(), op.Name, r.URL.Query().Get("api-version"))
	return emptyReply(http.StatusAccepted).with("Azure-AsyncOperation", poll).with("Location", poll+"&monitor=true")
}

func (s *Sim) findVM(matches func(*pool, *vm) bool) (*pool, *vm) {
	for p := range s.all {
		for _, v := range p.vms {
			if matches(p, v) {
				return p, v
			}
		}
	}
	return nil, nil
}
