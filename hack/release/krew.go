package main

import (
	"fmt"

	"sigs.k8s.io/yaml"
)

type krewPlugin struct {
	APIVersion string            `json:"apiVersion"`
	Kind       string            `json:"kind"`
	Metadata   map[string]string `json:"metadata"`
	Spec       krewSpec          `json:"spec"`
}

type krewSpec struct {
	Version          string         `json:"version"`
	Homepage         string         `json:"homepage"`
	ShortDescription string         `json:"shortDescription"`
	Description      string         `json:"description"`
	Platforms        []krewPlatform `json:"platforms"`
}

type krewPlatform struct {
	Selector krewSelector `json:"selector"`
	URI      string       `json:"uri"`
	SHA256   string       `json:"sha256"`
	Bin      string       `json:"bin"`
}

type krewSelector struct {
	MatchLabels map[string]string `json:"matchLabels"`
}

const krewDescription = `Shows the nodes of the Joiner autoscaler and what they cost, says why a pod
is pending, plans the machines for a manifest, and checks an installation.
`

func (r release) krewManifest(sums checksums) ([]byte, error) {
	spec := krewSpec{
		Version:          "v" + r.version,
		Homepage:         homepage,
		ShortDescription: "Inspect and explain the Joiner node autoscaler",
		Description:      krewDescription,
	}
	for _, p := range r.platforms {
		archive := r.archiveName(plugin, p)
		spec.Platforms = append(spec.Platforms, krewPlatform{
			Selector: krewSelector{map[string]string{"os": p.os, "arch": p.arch}},
			URI:      fmt.Sprintf("%s/releases/download/%s/%s", homepage, spec.Version, archive),
			SHA256:   sums[archive],
			Bin:      p.executable(plugin),
		})
	}
	return yaml.Marshal(krewPlugin{
		APIVersion: "krew.googlecontainertools.github.com/v1alpha2",
		Kind:       "Plugin",
		Metadata:   map[string]string{"name": "joiner"},
		Spec:       spec,
	})
}
