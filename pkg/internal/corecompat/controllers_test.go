package corecompat

import (
	"strings"
	"testing"

	"github.com/awslabs/operatorpkg/controller"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning"
	"sigs.k8s.io/karpenter/pkg/controllers/state/informer"
)

func TestAMissingControllerIsAnError(t *testing.T) {
	err := replace([]controller.Controller{&informer.NodeController{}}, func(p *provisioning.Provisioner) controller.Controller { return p })
	if err == nil || !strings.Contains(err.Error(), "*provisioning.Provisioner") {
		t.Errorf("got %v", err)
	}
}
