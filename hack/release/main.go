// Command release does the work of make release and make image. It makes the container image, and has GoReleaser make the rest.
// It runs in the root of the checkout, and leaves CGO_ENABLED and GOFLAGS as the Makefile set them, so that it shares the build cache.
// It imports nothing of Joiner's.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"slices"
	"strings"
	"time"
)

const (
	homepage = "https://github.com/joiner-dev/joiner"
	chartDir = "charts/joiner"
	distDir  = "dist"
	// workDir holds what is made on the way to dist.
	workDir = "bin/release"
)

// A release is one version, for some platforms.
type release struct {
	version   string // semantic, without the v
	time      time.Time
	platforms []string // OS/ARCH
	ldflags   string
}

func main() {
	log.SetFlags(0)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx)
	stop()
	if err != nil {
		log.Fatalln("release:", err)
	}
}

func run(ctx context.Context) error {
	version := flag.String("version", "dev", "The version, or the output of git describe.")
	ldflags := flag.String("ldflags", "", "Flags for the linker.")
	seconds := flag.Int64("time", 0, "The time of every file, in seconds since 1970.")
	platforms := flag.String("platforms", "", "OS/ARCH pairs, with commas or spaces between them. The default is all.")
	flag.Parse()

	r := release{time: time.Unix(*seconds, 0).UTC(), ldflags: "-s -w " + *ldflags}
	var err error
	if r.version, err = semanticVersion(*version); err != nil {
		return err
	}
	if r.platforms, err = parsePlatforms(*platforms); err != nil {
		return err
	}

	switch args := flag.Args(); {
	case len(args) == 1 && args[0] == "dist":
		return r.writeDist(ctx)
	case len(args) == 2 && args[0] == "push":
		tag, err := r.destination(args[1])
		if err != nil {
			return err
		}
		digest, err := r.push(ctx, tag)
		if err != nil {
			return err
		}
		fmt.Printf("Pushed %s@%s\nInstall it with: --set-string image.repository=%s --set-string image.tag=%s\n",
			tag.Name(), digest, tag.Context(), tag.TagStr())
		return nil
	default:
		return errors.New("usage: release [flags] dist | push REGISTRY/REPOSITORY[:TAG]")
	}
}

var allPlatforms = []string{"darwin/amd64", "darwin/arm64", "linux/amd64", "linux/arm64", "windows/amd64"}

// parsePlatforms returns the listed platforms in a fixed order, or all of them for an empty list.
func parsePlatforms(list string) ([]string, error) {
	names := strings.Fields(strings.ReplaceAll(list, ",", " "))
	for _, name := range names {
		if !slices.Contains(allPlatforms, name) {
			return nil, fmt.Errorf("PLATFORMS has %q, which is not one of %s", name, allPlatforms)
		}
	}
	return slices.DeleteFunc(slices.Clone(allPlatforms), func(p string) bool { return len(names) > 0 && !slices.Contains(names, p) }), nil
}

// imageArchitectures are those of the release's Linux platforms.
func (r release) imageArchitectures() (architectures []string) {
	for _, platform := range r.platforms {
		if arch, ok := strings.CutPrefix(platform, "linux/"); ok {
			architectures = append(architectures, arch)
		}
	}
	return architectures
}
