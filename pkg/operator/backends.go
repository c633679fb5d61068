package operator

import (
	"github.com/joiner-dev/joiner/pkg/internal/backend/aks"
	"github.com/joiner-dev/joiner/pkg/internal/backend/libvirt"
	"github.com/joiner-dev/joiner/pkg/internal/controller/loop"
	"github.com/joiner-dev/joiner/pkg/internal/kaito"
)

// definitions lists the back ends. The first is the default. A back end that extends another must come after the back end that it extends.
var definitions = func() []loop.Definition {
	return []loop.Definition{
		{Definition: aks.Definition()},
		kaito.Definition(),
		{Definition: libvirt.Definition()},
	}
}
