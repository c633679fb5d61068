package libvirt

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/dev/libvirtd"
)

// images lists the checksums of the images in the first host's pool.
func (p *process) images() []string {
	_, files := p.rig.hosts[0].files()
	return lo.UniqMap(files, func(name string, _ int) string { return strings.TrimPrefix(name, p.imagePrefix())[:64] })
}

func TestImageIsFetchedOnceAndKeptWhileADiskNeedsIt(t *testing.T) {
	t.Parallel()
	r := newRig(t, libvirtd.Options{})
	r.config.Refresh = time.Second
	first, second, third := r.class().Spec.Image, r.newImage("2G"), r.newImage("3G")
	r.start().stop()
	p := r.start()
	m := p.running("old", "a")
	if n := r.downloads.Load(); n != 1 {
		t.Errorf("%d downloads, want one across a restart", n)
	}

	// The deletion of the second image proves that a clean-up ran, and that it kept the first image.
	for _, image := range []v1alpha1.LibvirtImage{second, third} {
		r.edit(func(spec *classSpec) { spec.Image = image })
		r.eventually("the images", func() error { return differs([]string{first.SHA256, image.SHA256}, p.images()) })
	}
	p.remove(m)
	r.eventually("the images", func() error { return differs([]string{third.SHA256}, p.images()) })
}

func TestBadImageIsNeverUsed(t *testing.T) {
	t.Parallel()
	for text, spoil := range map[string]func(*v1alpha1.LibvirtImage){
		"sha256":        func(i *v1alpha1.LibvirtImage) { i.SHA256 = strings.Repeat("0", 64) },
		"404 Not Found": func(i *v1alpha1.LibvirtImage) { i.URL += "-absent" },
		"refused":       func(i *v1alpha1.LibvirtImage) { i.URL = "http://127.0.0.1:1/image" },
	} {
		t.Run(text, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, libvirtd.Options{})
			good := r.class().Spec.Image
			r.edit(func(spec *classSpec) { spoil(&spec.Image); spec.Image.URL += "?signature=hush" })
			p := r.run(New(r.config, r.cluster))
			r.eventually("the condition", func() error {
				got := p.condition(v1alpha1.ConditionImageReady)
				return lo.Ternary(got.Status == metav1.ConditionFalse, nil, errors.New(got.Message))
			})
			if got := p.refusal("claim", "a"); got.Reason != reasonNoImage || !strings.Contains(got.Error(), text) || strings.Contains(got.Error(), "hush") {
				t.Errorf("refused with %+v", got)
			}
			r.must(differs(nil, p.images()))

			r.edit(func(spec *classSpec) { spec.Image = good })
			p.awaitHosts("Ready")
		})
	}
}
