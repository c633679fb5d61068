package main

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

var account = authn.Basic{Username: "me", Password: "word"}

// privateRegistry returns the host of a registry that wants the account. It hides the user's own logins from the test.
func privateRegistry(t *testing.T) string {
	t.Helper()
	for _, variable := range []string{"HOME", "DOCKER_CONFIG", "XDG_CONFIG_HOME", "XDG_RUNTIME_DIR", "REGISTRY_AUTH_FILE"} {
		t.Setenv(variable, filepath.Join(t.TempDir(), "empty"))
	}
	store := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if name, password, _ := r.BasicAuth(); name != account.Username || password != account.Password {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		store.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

// logIn does as the manual says for a machine without Docker.
func logIn(t *testing.T, host string) {
	t.Helper()
	login := helm(t.Context(), "registry", "login", host, "--plain-http", "--username", account.Username, "--password-stdin",
		"--registry-config", filepath.Join(os.Getenv("DOCKER_CONFIG"), "config.json"))
	login.Env = append(os.Environ(), "PATH=") // so that it finds no keychain's helper
	login.Stdin = strings.NewReader(account.Password)
	if output, err := login.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
}

func TestPush(t *testing.T) {
	r, host := withStandIns(t), privateRegistry(t)
	if _, err := r.destination(host + "/joiner"); err == nil || !strings.Contains(err.Error(), "log in") {
		t.Errorf("without a login: %v", err)
	}
	logIn(t, host)
	for image, want := range map[string]string{"/team/joiner": "/team/joiner:1.2.3", "/joiner:mine": "/joiner:mine"} {
		tag, err := r.destination(host + image)
		must(t, err)
		digest, err := r.push(t.Context(), tag)
		must(t, err)
		pulled, err := remote.Get(tag, remote.WithAuth(&account))
		must(t, err)
		if tag.Name() != host+want || pulled.Digest != digest {
			t.Errorf("reported %s@%s, want %s@%s", tag.Name(), digest, host+want, pulled.Digest)
		}
		index, err := pulled.ImageIndex()
		must(t, err)
		checkIndex(t, index)
	}
}

func TestParseImage(t *testing.T) {
	for image, says := range map[string]string{
		"joiner":                            "names no registry",
		"me/joiner":                         "names no registry",
		"registry.example.com":              "names no registry",
		"registry.example.com/Joiner":       "is not REGISTRY/REPOSITORY[:TAG]",
		"registry.example.com/joiner:a b":   "is not REGISTRY/REPOSITORY[:TAG]",
		"https://registry.example.com/mine": "is not REGISTRY/REPOSITORY[:TAG]",
	} {
		if _, err := parseImage(image, "1.2.3"); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%q gave %v, want %q", image, err, says)
		}
	}
}

func TestPushNeedsLinux(t *testing.T) {
	r := release{version: "1.2.3", platforms: []string{"darwin/arm64"}}
	if _, err := r.destination(privateRegistry(t) + "/joiner"); err == nil || !strings.Contains(err.Error(), "no Linux platform") {
		t.Errorf("got %v", err)
	}
}
