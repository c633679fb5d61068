package event

import (
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestOnlyTheSameMessageOnTheSameObjectIsARepeat(t *testing.T) {
	a, b := &corev1.Node{ObjectMeta: metav1.ObjectMeta{UID: "a"}}, &corev1.Node{ObjectMeta: metav1.ObjectMeta{UID: "b"}}
	repeats := func(node *corev1.Node, message string) bool {
		return slices.Equal(Warning(a, "R", "one").DedupeValues, Warning(node, "R", message).DedupeValues)
	}
	if !repeats(a, "one") || repeats(a, "two") || repeats(b, "one") {
		t.Errorf("same: %t, another message: %t, another object: %t", repeats(a, "one"), repeats(a, "two"), repeats(b, "one"))
	}
}

func TestLongMessagesAreCutBetweenCharacters(t *testing.T) {
	for _, character := range []string{"a", "é", "界"} {
		if got := Normal(&corev1.Node{}, "R", strings.Repeat(character, 5000)).Message; utf8.RuneCountInString(got) > maxMessage || !utf8.ValidString(got) || !strings.HasSuffix(got, "...") {
			t.Errorf("%s: got %q", character, got)
		}
	}
}
