package harness

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

var (
	shellBlock = regexp.MustCompile("(?ms)^ *```sh\n(.*?)^ *```$")
	// usualNamespace matches the namespace "joiner" in the docs' commands. Shell replaces it with the sandbox controller's.
	usualNamespace = regexp.MustCompile(`(namespace[ =])joiner(\s)`)
)

// Follow runs the shell blocks of one section of a page in docs/, as Shell does.
func (s *Sandbox) Follow(page, heading string) string {
	s.t.Helper()
	text, err := os.ReadFile(filepath.Join(Root(s.t), "docs", page))
	s.must(err)
	_, section, _ := strings.Cut(string(text), "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	var script strings.Builder
	for _, block := range shellBlock.FindAllStringSubmatch(section, -1) {
		script.WriteString(block[1])
	}
	s.must(Expect(script.Len() > 0, "%s has no commands under %q", page, heading))
	return s.Shell(script.String())
}

// Shell runs a script in the sandbox's directory, and fails the test if any command fails. The script finds kubectl, helm and the
// plug-in on its PATH, and links to charts/ and config/. $SCALED and $HOSTING, which the docs use, both name the sandbox's context.
func (s *Sandbox) Shell(script string) string {
	s.t.Helper()
	s.must(Expect(os.Getenv("HELM") != "", "HELM is not set: run make test, or set it to a Helm 4 binary"))
	for link, target := range map[string]string{
		"charts": filepath.Join(Root(s.t), "charts"), "config": filepath.Join(Root(s.t), "config"),
		"bin/helm": os.Getenv("HELM"), "bin/kubectl-joiner": Binary(s.t, "kubectl-joiner"),
	} {
		if err := os.Symlink(target, filepath.Join(s.Dir, link)); !os.IsExist(err) {
			s.must(err)
		}
	}
	// The user's own variables could point Helm at another cluster.
	const prelude = `cd "$0"; unset ${!HELM_KUBE*}; export PATH="$0/bin:$PATH" KUBECONFIG="$0/kubeconfig" SCALED=joiner-sandbox HOSTING=joiner-sandbox` + "\n"
	script = usualNamespace.ReplaceAllString(script+"\n", "${1}"+s.Status().Controller.Namespace+"$2")
	out, err := Run("bash", "-euo", "pipefail", "-c", prelude+script, s.Dir)
	if err != nil {
		s.t.Fatalf("%v\n%s", err, out)
	}
	return out
}
