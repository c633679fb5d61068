// Package output prints for people and for scripts. It replaces or escapes the control characters in all text,
// because names and messages come from the cluster. It imports nothing of Joiner's.
package output

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"unicode/utf16"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"
)

// Format is the value of --output. The zero value is text.
type Format string

const (
	Wide Format = "wide"
	JSON Format = "json"
	YAML Format = "yaml"
)

var formats = []string{string(JSON), string(YAML), string(Wide)}

// AddFlag gives a command -o and --output.
func (f *Format) AddFlag(cmd *cobra.Command) {
	cmd.Flags().VarP(f, "output", "o", "The output format: json, yaml or wide")
	// This fails only for a flag that does not exist.
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(formats, cobra.ShellCompDirectiveNoFileComp))
}

// Set implements pflag.Value.
func (f *Format) Set(value string) error {
	if !slices.Contains(formats, value) {
		return errors.New("must be json, yaml or wide")
	}
	*f = Format(value)
	return nil
}

// String implements pflag.Value.
func (f *Format) String() string { return string(*f) }

// Type implements pflag.Value.
func (f *Format) Type() string { return "format" }

// Structured reports whether the format is JSON or YAML, which Encode writes.
func (f Format) Structured() bool { return f == JSON || f == YAML }

// Encode writes a value as YAML if that is the format, and as JSON otherwise.
func (f Format) Encode(w io.Writer, value any) error {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	if err := encoder.Encode(value); err != nil {
		return err
	}
	// encoding/json does not escape DEL, the C1 controls or the direction overrides, which can garble a terminal, so this loop does.
	var data []byte
	for _, r := range encoded.String() {
		if r == '\n' || !unsafe(r) {
			data = append(data, string(r)...)
			continue
		}
		if f == YAML {
			// The YAML encoder would unescape some of these characters again, so they are replaced instead.
			data = append(data, string(replacement)...)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			data = fmt.Appendf(data, `\u%04x`, unit)
		}
	}
	if f == YAML {
		var err error
		if data, err = yaml.JSONToYAML(data); err != nil {
			return err
		}
	}
	_, err := w.Write(data)
	return err
}
