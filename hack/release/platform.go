package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

const (
	controller = "joiner"
	plugin     = "kubectl-joiner"
	sandbox    = "joiner-sandbox"
)

type platform struct{ os, arch string }

var allPlatforms = []platform{
	{"darwin", "amd64"}, {"darwin", "arm64"},
	{"linux", "amd64"}, {"linux", "arm64"},
	{"windows", "amd64"},
}

// parsePlatforms returns the platforms in a fixed order, whatever the list's.
func parsePlatforms(list string) ([]platform, error) {
	names := strings.Fields(strings.ReplaceAll(list, ",", " "))
	for _, name := range names {
		if !slices.ContainsFunc(allPlatforms, func(p platform) bool { return p.String() == name }) {
			return nil, fmt.Errorf("PLATFORMS has %q, which is not one of %s", name, allPlatforms)
		}
	}
	return slices.DeleteFunc(slices.Clone(allPlatforms), func(p platform) bool {
		return len(names) > 0 && !slices.Contains(names, p.String())
	}), nil
}

func (p platform) String() string { return p.os + "/" + p.arch }

func (p platform) commands() []string {
	if p.os == "windows" {
		return []string{plugin}
	}
	return []string{controller, sandbox, plugin}
}

func (p platform) executable(command string) string {
	if p.os == "windows" {
		return command + ".exe"
	}
	return command
}

// binDir outlives a run, so that the next links only what has changed.
func (p platform) binDir() string { return filepath.Join("bin", p.os+"_"+p.arch) }

func (p platform) compile(ctx context.Context, ldflags string, commands ...string) error {
	log.Printf("building %s for %s", strings.Join(commands, ", "), p)
	args := []string{"build", "-ldflags", "-s -w " + ldflags, "-o", p.binDir() + "/"}
	for _, command := range commands {
		args = append(args, "./cmd/"+command)
	}
	build := exec.CommandContext(ctx, "go", args...)
	build.Env = append(os.Environ(), "GOOS="+p.os, "GOARCH="+p.arch)
	build.Stdout, build.Stderr = os.Stderr, os.Stderr
	if err := build.Run(); err != nil {
		return fmt.Errorf("building for %s: %w", p, err)
	}
	return nil
}

// payload returns compiled commands, and the licence that goes wherever they do.
func (p platform) payload(commands ...string) ([]file, error) {
	licence, err := os.ReadFile("LICENSE")
	if err != nil {
		return nil, err
	}
	files := []file{{"LICENSE", 0o644, licence}}
	for _, command := range commands {
		name := p.executable(command)
		data, err := os.ReadFile(filepath.Join(p.binDir(), name))
		if err != nil {
			return nil, err
		}
		files = append(files, file{name, 0o755, data})
	}
	return files, nil
}
