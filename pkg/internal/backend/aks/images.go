package aks

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	acs "github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/containerservice/armcontainerservice/v9"
	"github.com/samber/lo"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/joiner-dev/joiner/pkg/apis/v1alpha1"
	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

// fetchImages returns the latest image of each family in use. It is empty where AKS names none.
func (b *Backend) fetchImages(ctx context.Context) (map[string]string, error) {
	latest := lo.Assign(b.images.get().value)
	machines, _ := b.fleet.last()
	var unasked []string
	running := lo.GroupBy(lo.Filter(machines, func(m backend.Machine, _ int) bool { return hasImage(m) }),
		func(m backend.Machine) string { return imageFamily(m.Build.Image) })
	for family, members := range running {
		// The GA API can ask only an existing pool.
		pool, ok := lo.Find(members, func(m backend.Machine) bool { return slices.Contains(b.directory.homes(m.ID), poolLayout(b.own)) })
		if !ok {
			unasked = append(unasked, family)
			continue
		}
		image, err := b.latestImageOf(ctx, pool.ID)
		if isMissing(err) {
			continue
		} else if err != nil {
			return nil, err
		}
		latest[family] = image
	}
	var idle []string
	for family := range b.watchedImages.Range {
		if !lo.HasKey(running, family.(string)) {
			idle = append(idle, family.(string))
		}
	}
	if len(unasked)+len(idle) == 0 {
		return latest, nil
	}

	published, err := b.publishedImages(ctx)
	if err != nil && len(unasked) > 0 {
		return nil, err
	} else if err != nil {
		// Pools mode needs no right to the region's list, and the system pool is likely to be of the same family.
		image, _ := b.latestImageOf(ctx, b.cluster.get().value.systemPools[0].SystemPool) // A failure must not stop the drift of running machines.
		if slices.Contains(idle, imageFamily(image)) {
			latest[imageFamily(image)] = image
		}
		return latest, nil
	}
	for _, family := range slices.Concat(unasked, idle) {
		latest[family] = lo.MaxBy(lo.Filter(published, func(image string, _ int) bool { return imageFamily(image) == family }),
			func(image, newest string) bool { return olderImage(newest, image) })
	}
	return latest, nil
}

func (b *Backend) latestImageOf(ctx context.Context, pool string) (string, error) {
	resp, err := b.api.pools.GetUpgradeProfile(ctx, b.cfg.ResourceGroup, b.cfg.ClusterName, pool, nil)
	return lo.FromPtr(lo.FromPtr(resp.Properties).LatestNodeImageVersion), explain(err)
}

func (b *Backend) publishedImages(ctx context.Context) ([]string, error) {
	versions, err := collect(ctx, b.api.service.NewListNodeImageVersionsPager(b.region(), nil),
		func(p acs.ClientListNodeImageVersionsResponse) []*acs.NodeImageVersion { return p.Value })
	return lo.Map(versions, func(v *acs.NodeImageVersion, _ int) string { return lo.FromPtr(v.FullName) }), err
}

// watchImage keeps the latest image of a family known, even while no machine runs it.
func (b *Backend) watchImage(image string) {
	if _, watched := b.watchedImages.LoadOrStore(imageFamily(image), true); !watched {
		b.images.kick()
	}
}

// lacksImage reports whether a machine runs an image family that fetchImages has yet to ask about.
func (b *Backend) lacksImage(machines []backend.Machine) bool {
	images := b.images.get()
	return images.err == nil && slices.ContainsFunc(machines, func(m backend.Machine) bool {
		return hasImage(m) && !lo.HasKey(images.value, imageFamily(m.Build.Image))
	})
}

func (b *Backend) imageCheck(pin string) backend.Check {
	const conditionType = v1alpha1.ConditionImageFollowed
	switch err := b.images.get().err; {
	case pin != "" && b.fleet.ignores(pin):
		return check(conditionType, "PinIgnored", fmt.Sprintf("AKS gave a new machine another image than %s, so no node is replaced to get it; pin an image that the region offers", pin))
	case pin == "" && isDenied(err):
		return check(conditionType, "AccessDenied", err.Error()+"; meanwhile no node is replaced for a newer image")
	default:
		return backend.Passed(conditionType)
	}
}

// pinProblem says why a size cannot start from the pinned image, if so.
func (p profile) pinProblem(s sku) string {
	switch pin := p.NodeImageVersion; {
	case pin == "":
		return ""
	case p.mode != ModeMachines:
		return "can have a nodeImageVersion only with --azure-mode=machines"
	case strings.Contains(pin, "arm64") != (s.arch == karpv1.ArchitectureArm64):
		return "has another architecture than nodeImageVersion"
	case strings.Contains(pin, "gen2") == s.gen1Only:
		return "is of another VM generation than nodeImageVersion"
	default:
		return ""
	}
}

// osSKU is the class's, or else that of its pinned image.
func (p profile) osSKU() string { return cmp.Or(p.OSSKU, p.pinnedOS()) }

// pinnedOS is the operating system of the pinned image, if there is one that Joiner knows.
func (p profile) pinnedOS() string {
	switch pin := p.NodeImageVersion; {
	case strings.HasPrefix(pin, "AKSUbuntu-2204"):
		return ubuntu2204
	case strings.HasPrefix(pin, "AKSUbuntu-2404"):
		return ubuntu2404
	default:
		return when(strings.HasPrefix(pin, "AKSAzureLinux-V3"), azureLinux3)
	}
}

func hasImage(m backend.Machine) bool { return m.State == backend.Running && m.Build.Image != "" }

// imageFamily is all of a name such as AKSUbuntu-2204gen2containerd-202601.07.0 but the version.
func imageFamily(image string) string { return image[:strings.LastIndex(image, "-")+1] }

func olderImage(image, than string) bool {
	family := imageFamily(image)
	return family == imageFamily(than) && older(image[len(family):], than[len(family):])
}
