package manual

import (
	"reflect"
	"strings"
	"testing"
)

func TestParse(t *testing.T) {
	source := strings.ReplaceAll(`# 1. The chart's ~plug-in~
## Limits
## Limits
| a |
|---|
| [b](b.md#c) ![d](d.png) ~[not](a-link)~ |

~~~yaml
# No heading
spec: {a: fragment}
---
apiVersion: v1
kind: Pod
~~~

1. In a list:

   ~~~sh
   kubectl apply -f - <<'YAML'
   apiVersion: v1
   kind: Secret
   YAML
   ~~~
`, "~", "`")
	want := Page{
		Path:      "a.md",
		Anchors:   []string{"1-the-charts-plug-in", "limits", "limits-1"},
		Links:     []string{"b.md#c", "d.png"},
		Manifests: []string{"apiVersion: v1\nkind: Pod\n", "apiVersion: v1\nkind: Secret\n"},
	}
	if got := Parse("a.md", []byte(source)); !reflect.DeepEqual(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}
