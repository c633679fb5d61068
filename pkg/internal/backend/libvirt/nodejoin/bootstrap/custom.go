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

// unquotable is a value that the template function raw can print without shell quotes.
type unquotable interface{ raw() string }

func (w word) raw() string { return string(w) }

type words []word

func (ws words) raw() string    { return ws.join(word.raw) }
func (ws words) String() string { return ws.join(word.String) }

func (ws words) join(format func(word) string) string {
	texts := make([]string, len(ws))
	for i, w := range ws {
		texts[i] = format(w)
	}
	return strings.Join(texts, " ")
}

// labelWords has string keys, so that a template can pass a literal to index. A valid label key needs no shell quotes.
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
		// A template error may quote the token, so render again with a blank token and report that error instead.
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
	// A missing label renders as empty and is no error, because the nodes of one NodeClass have different labels.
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

// plainTemplateError shortens text/template's errors so that they start with "line 3:", like the errors for user data.
var plainTemplateError = strings.NewReplacer("template: line:", "line ", `executing "line" `, "", " in type bootstrap.values", "")

// boundedText keeps a template that loops from filling the controller's memory.
type boundedText struct{ text strings.Builder }

func (b *boundedText) Write(p []byte) (int, error) {
	if b.text.Len()+len(p) > maxScriptBytes {
		return 0, fmt.Errorf("gives a script of more than %d KiB", maxScriptBytes>>10)
	}
	return b.text.Write(p)
}
