package main

import (
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"
)

// help runs a binary in an environment that is the same on every machine, since defaults come from it.
func help(binary string, args ...string) (string, error) {
	cmd := exec.Command(binary, slices.Concat(args, []string{"--help"})...)
	cmd.Env = []string{"HOME=~"}
	out, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("running %s, %w: %s", cmd, err, out)
	}
	return strings.TrimSpace(string(out)), nil
}

// flagHelp matches one flag as the flag package prints it, after the dash.
var flagHelp = regexp.MustCompile(`(?s)^(\S+) ?(\S*)\s+(.*?)(?: \(default "?([^"()]*)"?\))?$`)

func controllerFlags(p *page) error {
	text, err := help("bin/joiner")
	if err != nil {
		return err
	}
	flags := strings.Split(text, "\n  -")[1:]
	if len(flags) == 0 {
		return fmt.Errorf("the help has no flags: %s", text)
	}
	p.block("[Settings](../settings.md) says how to set them. A flag with no default here is empty, zero or false.")
	p.table("Flag", "Type", "Default", "Meaning")
	for _, flag := range flags {
		m := flagHelp.FindStringSubmatch(flag)
		if m == nil {
			return fmt.Errorf("cannot read the help of -%s", flag)
		}
		name, kind, usage, value := m[1], m[2], m[3], m[4]
		switch kind {
		case "":
			kind = "bool"
		case "value":
			kind = "string"
		}
		p.row(code("--"+name), kind, code(value), prose(usage))
	}
	return nil
}

// commands writes the help of a cobra command, and then that of each below it.
func commands(p *page, binary, name string, path ...string) error {
	text, err := help(binary, path...)
	if err != nil {
		return err
	}
	var kept, below []string
	for section := range strings.SplitSeq(text, "\n\n") {
		switch heading, body, _ := strings.Cut(section, "\n"); {
		case heading == "Global Flags:", strings.HasPrefix(heading, `Use "`):
			// The first section of the page has these.
			continue
		case strings.HasSuffix(heading, "Commands:"):
			for line := range strings.Lines(body) {
				below = append(below, strings.Fields(line)[0])
			}
		}
		kept = append(kept, section)
	}
	p.block("## " + strings.Join(slices.Concat([]string{name}, path), " "))
	p.block("```text\n" + strings.Join(kept, "\n\n") + "\n```")
	for _, command := range below {
		// These two are cobra's own.
		if command == "help" || command == "completion" {
			continue
		}
		if err := commands(p, binary, name, slices.Concat(path, []string{command})...); err != nil {
			return err
		}
	}
	return nil
}
