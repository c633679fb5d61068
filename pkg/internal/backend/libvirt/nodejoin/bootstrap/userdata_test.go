package bootstrap

import (
	"cmp"
	"strconv"
	"testing"
)

func TestUserDataArrivesUnchangedBeforeTheJoin(t *testing.T) {
	const config, script = "text/cloud-config", "text/x-shellscript"
	join := newInput().documents(t)[0]
	for name, tc := range map[string]struct{ text, contentType, want string }{
		"nothing":           {text: " \n"},
		"only comments":     {text: "#cloud-config\n# packages: [git]\n"},
		"an empty document": {text: "#cloud-config\n---\n"},
		"a script":          {text: "#!/bin/sh\n" + hostile, contentType: script},
		"hostile text":      {text: "#cloud-config\nruncmd: [" + strconv.Quote(hostile) + "]\n", contentType: config},
		"what a rewrite would change": {
			text: "#cloud-config\nwrite_files:\n- {path: /a, permissions: 0644, append: yes, content: !!binary AA==}\nbootcmd: &a [ls]\nruncmd: *a\n", contentType: config,
		},
		"its own modules": {text: "#cloud-config\ncloud_final_modules: [[scripts-user, once]]", contentType: config},
		"from Windows":    {"\ufeff\r\n#cloud-config \r\nruncmd:\r\n- ls\r\n", config, "#cloud-config \nruncmd:\n- ls\n"},
	} {
		t.Run(name, func(t *testing.T) {
			in := newInput()
			in.userData = tc.text
			must(t, Check(nil, tc.text))
			got, want := in.documents(t), []document{join}
			if tc.contentType != "" {
				want = []document{{tc.contentType, got[0].Name, cmp.Or(tc.want, tc.text)}, join}
			}
			equal(t, "the documents", got, want)
		})
	}
}

// cloud-init runs scripts in the order of their names.
func TestTheJoinRunsLast(t *testing.T) {
	in := newInput()
	in.userData = "#!/bin/sh"
	documents := in.documents(t)
	if user, join := documents[0].Name, documents[1].Name; join <= user || join <= "runcmd" {
		t.Errorf("%s does not follow %s and runcmd", join, user)
	}
}

func TestBadUserData(t *testing.T) {
	for text, want := range map[string]string{
		"\npackages: [git]":                                "userData: line 2: must be #cloud-config, or the #! line of a script",
		"#cloud-config-archive\n- a":                       "line 1: must be #cloud-config",
		"#include\nhttps://example.invalid":                "line 1: must be #cloud-config",
		"#!/bin/sh\n\xff":                                  "line 2: is not UTF-8 text",
		"#cloud-config\nruncmd:\n\t- ls":                   "line 3: found character that cannot start any token",
		"#cloud-config\n- ls":                              "line 2: a cloud-config must be a mapping",
		"#cloud-config\na: 1\n---\nb: 2":                   "line 3: cloud-init reads only one YAML document",
		"#cloud-config\nruncmd: ls":                        "line 2: runcmd must be a list",
		"#cloud-config\nruncmd: [a]\nruncmd: [b]":          `line 3: "runcmd" would replace the key on line 2`,
		"#cloud-config\nruncmd:\n- [!ls a]":                "line 3: a value that starts with ! needs quotes",
		"#cloud-config\nruncmd:\n- echo a: b":              "line 3: a command in runcmd must be text or a list of words",
		"#cloud-config\nbootcmd:\n- ls\n- true":            "line 4: a command in bootcmd must be text or a list of words",
		"#cloud-config\ncloud_final_modules: [phone-home]": "line 2: cloud_final_modules must list scripts-user",
	} {
		wantError(t, Check(nil, text), want)
	}
}
