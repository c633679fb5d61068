package bootstrap

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// part is one MIME part of the user data. The user's document and the join script are separate parts, so neither is rewritten.
type part struct {
	contentType string
	file
}

// joinPart wraps the join as a script, which the user's cloud-config cannot override. cloud-init runs scripts in
// order of name, so the "zz" prefix makes the join run after runcmd and after the user's script.
func joinPart(script string) part { return part{"text/x-shellscript", file{"zz-joiner-join", script}} }

// mimeArchive writes a multipart MIME message. The parts are in base64, which has no dashes, so none can contain the boundary.
func mimeArchive(parts []part) string {
	const boundary, lineLength = "joiner-part", 76
	var b strings.Builder
	fmt.Fprintf(&b, "Content-Type: multipart/mixed; boundary=%q\nMIME-Version: 1.0\n\n", boundary)
	for _, p := range parts {
		fmt.Fprintf(&b, "--%s\nContent-Type: %s; charset=utf-8\n", boundary, p.contentType)
		fmt.Fprintf(&b, "Content-Transfer-Encoding: base64\nContent-Disposition: attachment; filename=%q\n\n", p.path)
		for line := range slices.Chunk(base64.StdEncoding.AppendEncode(nil, []byte(p.content)), lineLength) {
			fmt.Fprintf(&b, "%s\n", line)
		}
	}
	fmt.Fprintf(&b, "--%s--\n", boundary)
	return b.String()
}

// unixText removes a byte order mark and Windows line endings, and rejects anything that is not UTF-8 text.
func unixText(text string) (string, error) {
	text = strings.ReplaceAll(strings.TrimPrefix(text, "\ufeff"), "\r\n", "\n")
	for i, line := range strings.Split(text, "\n") {
		if !utf8.ValidString(line) || strings.ContainsRune(line, 0) {
			return "", fmt.Errorf("line %d: is not UTF-8 text", i+1)
		}
		if strings.ContainsRune(line, '\r') {
			return "", fmt.Errorf("line %d: has a carriage return without a line feed", i+1)
		}
	}
	return text, nil
}

func trimLeadingSpace(text string) string { return strings.TrimLeft(text, " \t\n") }

// userParts validates the NodeClass's user data and returns it as one part, or as none if it is empty.
func userParts(userData string) (parts []part, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("userData: %w", err)
		}
	}()
	text, err := unixText(userData)
	if err != nil {
		return nil, err
	}
	body := trimLeadingSpace(text)
	switch header, _, _ := strings.Cut(body, "\n"); {
	case body == "":
		return nil, nil
	case strings.HasPrefix(header, "#!"):
		return []part{{"text/x-shellscript", file{"user-script", body}}}, nil
	case strings.TrimSpace(header) == "#cloud-config":
		root, err := parseCloudConfig(text)
		if root == nil {
			return nil, err
		}
		return []part{{"text/cloud-config", file{"user-config", body}}}, checkCloudConfig(root)
	default:
		return nil, fmt.Errorf("line %d: must be #cloud-config, or the #! line of a script", strings.Count(text[:len(text)-len(body)], "\n")+1)
	}
}

// parseCloudConfig returns nil for a document that holds only comments.
func parseCloudConfig(text string) (*yaml.Node, error) {
	var document, second yaml.Node
	decoder := yaml.NewDecoder(strings.NewReader(text))
	if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if err := decoder.Decode(&second); err == nil {
		return nil, fmt.Errorf("line %d: cloud-init reads only one YAML document", second.Line)
	} else if !errors.Is(err, io.EOF) {
		return nil, err
	}
	if root := document.Content[0]; root.ShortTag() != "!!null" {
		return root, nil
	}
	return nil, nil
}

// checkCloudConfig rejects mistakes that cloud-init would only log inside the guest, where the user is unlikely to see them.
func checkCloudConfig(root *yaml.Node) error {
	if root.Kind != yaml.MappingNode {
		return fmt.Errorf("line %d: a cloud-config must be a mapping", root.Line)
	}
	for pair := range slices.Chunk(root.Content, 2) {
		key, value := pair[0], pair[1]
		switch key.Value {
		case "runcmd", "bootcmd", "write_files":
			if tag := value.ShortTag(); tag != "!!seq" && tag != "!!null" {
				return fmt.Errorf("line %d: %s must be a list", key.Line, key.Value)
			}
			// An unquoted command such as echo a: b parses as a mapping, and cloud-init then skips the whole list.
			if i := slices.IndexFunc(value.Content, isNoCommand); i >= 0 && key.Value != "write_files" {
				return fmt.Errorf("line %d: a command in %s must be text or a list of words: put it in quotes", value.Content[i].Line, key.Value)
			}
		case "cloud_final_modules":
			if !slices.ContainsFunc(value.Content, isScriptsUser) {
				return fmt.Errorf("line %d: cloud_final_modules must list scripts-user, which runs the join", key.Line)
			}
		}
	}
	return checkNodes(root)
}

func isNoCommand(item *yaml.Node) bool {
	return !slices.Contains([]string{"!!str", "!!seq", "!!null"}, item.ShortTag())
}

// isScriptsUser reports whether an entry of cloud_final_modules, either NAME or [NAME, FREQUENCY], is the scripts-user module.
func isScriptsUser(module *yaml.Node) bool {
	if module.Kind == yaml.SequenceNode && len(module.Content) > 0 {
		module = module.Content[0]
	}
	return module.Value == "scripts-user" || module.Value == "scripts_user"
}

func checkNodes(node *yaml.Node) error {
	if !strings.HasPrefix(node.ShortTag(), "!!") {
		return fmt.Errorf("line %d: a value that starts with ! needs quotes", node.Line)
	}
	keys := map[string]int{}
	for i, child := range node.Content {
		if node.Kind == yaml.MappingNode && i%2 == 0 && child.ShortTag() == "!!str" {
			if line, repeated := keys[child.Value]; repeated {
				return fmt.Errorf("line %d: %q would replace the key on line %d", child.Line, child.Value, line)
			}
			keys[child.Value] = child.Line
		}
		if err := checkNodes(child); err != nil {
			return err
		}
	}
	return nil
}
