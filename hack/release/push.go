package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

// destination checks that a push to image can work, before minutes go into compiling.
func (r release) destination(image string) (name.Tag, error) {
	if len(r.imageArchitectures()) == 0 {
		return name.Tag{}, errors.New("the image is for Linux, and PLATFORMS has no Linux platform")
	}
	tag, err := parseImage(image, r.version)
	if err != nil {
		return name.Tag{}, err
	}
	if err := remote.CheckPushPermission(tag, authn.DefaultKeychain, remote.DefaultTransport); err != nil {
		return name.Tag{}, fmt.Errorf("cannot push to %s; check the name, and log in as for docker push: %w", tag.Context(), err)
	}
	return tag, nil
}

func parseImage(image, defaultTag string) (name.Tag, error) {
	if strings.Contains(image, "://") {
		return name.Tag{}, fmt.Errorf("IMAGE %q is not REGISTRY/REPOSITORY[:TAG]: leave out the scheme", image)
	}
	// The default registry is empty, so that a name without one is refused and not sent to Docker Hub.
	tag, err := name.NewTag(image, name.WithDefaultRegistry(""), name.WithDefaultTag(defaultTag))
	if err != nil {
		return name.Tag{}, fmt.Errorf("IMAGE %q is not REGISTRY/REPOSITORY[:TAG]: %w", image, err)
	}
	if tag.RegistryStr() == "" {
		return name.Tag{}, fmt.Errorf("IMAGE %q names no registry; for Docker Hub, start it with docker.io/", image)
	}
	return tag, nil
}

func (r release) push(ctx context.Context, tag name.Tag) (v1.Hash, error) {
	index, err := r.index(ctx)
	if err != nil {
		return v1.Hash{}, err
	}
	if err := remote.WriteIndex(tag, index, remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
		return v1.Hash{}, fmt.Errorf("pushing %s: %w", tag.Name(), err)
	}
	return index.Digest()
}
