package sandbox

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestControllerEnvironmentIsScrubbed(t *testing.T) {
	for _, name := range []string{"AZURE_CLIENT_SECRET", "HTTPS_PROXY", "KUBECONFIG", "KUBERNETES_SERVICE_HOST", "FEATURE_GATES"} {
		t.Setenv(name, "leaked")
	}
	t.Setenv("TZ", "UTC")
	env := controllerCommand(Options{}, access{}, addresses{}).Env
	if strings.Contains(strings.Join(env, " "), "leaked") || !slices.Contains(env, "TZ=UTC") {
		t.Errorf("got %v", env)
	}
}

func TestUsersArgumentsComeLast(t *testing.T) {
	const own = "--capacity-block=1h"
	for _, fast := range []bool{true, false} {
		args := controllerCommand(Options{Fast: fast, ControllerArgs: []string{own}}, access{}, addresses{}).Args
		if args[len(args)-1] != own || slices.Contains(args, "--capacity-block=20s") != fast {
			t.Errorf("with fast=%t: got %v", fast, args)
		}
	}
}

func TestFindController(t *testing.T) {
	withJoiner := func() string {
		path := filepath.Join(t.TempDir(), "joiner")
		if err := os.WriteFile(path, nil, 0o700); err != nil {
			t.Fatal(err)
		}
		return path
	}
	named, beside, onPath, nowhere := withJoiner(), withJoiner(), withJoiner(), filepath.Join(t.TempDir(), "joiner")
	for _, tc := range []struct{ name, flag, self, path, want string }{
		{"the flag", named, beside, onPath, named},
		{"a wrong flag", nowhere, beside, onPath, ""},
		{"beside the sandbox", "", beside, onPath, beside},
		{"on the PATH", "", nowhere, onPath, onPath},
		{"nowhere", "", nowhere, nowhere, ""},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Setenv("PATH", filepath.Dir(tc.path))
			got, err := findController(tc.flag, tc.self+"-sandbox")
			if got != tc.want || (err != nil) != (tc.want == "") {
				t.Errorf("got %q, %v; want %q", got, err, tc.want)
			}
		})
	}
}
