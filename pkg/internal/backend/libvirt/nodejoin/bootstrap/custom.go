package bootstrap

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/template"
)

const (
	customPath = workDir + "/join"
	caPath     = workDir + "/ca.crt"
	tokenPath  = workDir + "/token"

	maxScriptBytes = 256 << 10
)

// values is what a custom template sees. The package comment describes the fields.
type values struct {
	Name, ProviderID, NodeIP, Endpoint, CA, Token, Taints word
	CAFile, TokenFile, Kubeconfig                         word
	Labels                                                labelWords
	KubeletArgs                                           words
}

// unquotable is any of the values.
type unquotable interface{ raw() string }

func (w word) raw() string { return string(w) }

type words []word

func (ws words) raw() string {
	plain := make([]string, len(ws))
	for i, w := range ws {
		plain[i] = w.raw()
	}
	return strings.Join(plain, " ")
}

func (ws words) String() string {
	quoted := make([]string, len(ws))
	for i, w := range ws {
		quoted[i] = w.String()
	}
	return strings.Join(quoted, " ")
}

// labelWords has plain keys, so that index takes a literal. A valid key needs no quotes.
type labelWords map[string]word

func (l labelWords) String() string { return word(l.raw()).String() }

func (l labelWords) raw() string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(l)) {
		pairs = append(pairs, key+"="+string(l[key]))
	}
	return strings.Join(pairs, ",")
}

func valuesOf(c Cluster, t Token, n Node) values {
	taints := strings.Join(n.taints(), ",")
	v := values{
		Name: word(n.Name), ProviderID: word(n.ProviderID), NodeIP: word(n.ip()), Taints: word(taints),
		Endpoint: word(c.Endpoint), CA: word(c.CA), Token: word(t.reveal()),
		CAFile: caPath, TokenFile: tokenPath, Kubeconfig: kubeconfigPath,
		Labels: labelWords{},
	}
	for key, value := range n.Labels {
		if kubeletMaySet(key) {
			v.Labels[key] = word(value)
		}
	}
	for _, f := range append(n.flags(), nonEmpty(flag{"register-with-taints", taints})...) {
		v.KubeletArgs = append(v.KubeletArgs, word("--"+f.String()))
	}
	return v
}

func custom(text string, c Cluster, t Token, n Node) (procedure, error) {
	script, err := render(text, valuesOf(c, t, n))
	if err != nil {
		// Some errors quote the value that the template was working on, so report that of a run without the secret.
		_, err = render(text, valuesOf(c, t.blank(), n))
		return procedure{}, fmt.Errorf("join.template: %w", cmp.Or(err, errors.New("fails for some tokens")))
	}
	config, err := kubeconfig(c, t)
	return procedure{
		files:   []file{{customPath, script}, {caPath, string(c.CA)}, {tokenPath, t.reveal()}, config},
		attempt: "chmod u+x " + customPath + " && " + customPath,
	}, err
}

func render(text string, v values) (string, error) {
	text, err := unixText(text)
	if err != nil {
		return "", err
	}
	// A label that one node lacks, another may have.
	parsed, err := template.New("line").Option("missingkey=zero").Funcs(template.FuncMap{"raw": unquotable.raw}).Parse(text)
	var out boundedText
	if err == nil {
		err = parsed.Execute(&out, v)
	}
	if err != nil {
		return "", errors.New(plainTemplateError.Replace(err.Error()))
	}
	switch script := trimLeadingSpace(out.text.String()); {
	case script == "":
		return "", errors.New("gives an empty script")
	case strings.HasPrefix(script, "#!"):
		return script, nil
	default:
		return "#!/bin/sh -e\n" + script, nil
	}
}

// plainTemplateError makes errors start with "line 3:", as those of user data do.
var plainTemplateError = strings.NewReplacer("template: line:", "line ", `executing "line" `, "", " in type bootstrap.values", "")

// boundedText keeps a template that loops from filling the controller's memory.
type boundedText struct{ text strings.Builder }

func (b *boundedText) Write(p []byte) (int, error) {
	if b.text.Len()+len(p) > maxScriptBytes {
		return 0, fmt.Errorf("gives a script of more than %d KiB", maxScriptBytes>>10)
	}
	return b.text.Write(p)
}
