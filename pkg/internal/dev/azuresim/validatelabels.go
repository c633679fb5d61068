package azuresim

import (
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

func checkLabels(spec *poolProperties) *reply {
	for _, key := range slices.Sorted(maps.Keys(spec.NodeLabels)) {
		value := spec.NodeLabels[key]
		if err := checkPair(key, value); err != nil {
			return refuse("BadRequest", "nodeLabels", "Invalid node label %s=%s: %v.", key, value, err)
		}
		// Allow the spot label on a spot pool: AKS added it, so a client that reads the pool and writes it back sends it.
		if ownLabel := spec.spot() && key == spotKey && value == "spot"; !ownLabel && reservedLabel(key) {
			return refuse("BadRequest", "nodeLabels", "Invalid node label key %s: its prefix is reserved.", key)
		}
	}
	return nil
}

func checkPair(key, value string) error {
	if problems := append(validation.IsQualifiedName(key), validation.IsValidLabelValue(value)...); len(problems) > 0 {
		return errors.New(problems[0])
	}
	return nil
}

func reservedLabel(key string) bool {
	prefix, _, hasPrefix := strings.Cut(key, "/")
	within := func(domain string) bool { return hasPrefix && strings.HasSuffix("."+prefix, "."+domain) }
	if within("kubelet.kubernetes.io") || within("node.kubernetes.io") {
		return false
	}
	return within("kubernetes.azure.com") || within("kubernetes.io") || within("k8s.io")
}

func parseTaint(text string) (corev1.Taint, error) {
	pair, effect, _ := strings.Cut(text, ":")
	key, value, hasValue := strings.Cut(pair, "=")
	taint := corev1.Taint{Key: key, Value: value, Effect: corev1.TaintEffect(effect)}
	effects := []corev1.TaintEffect{corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule, corev1.TaintEffectNoExecute}
	if !hasValue || !slices.Contains(effects, taint.Effect) {
		return taint, errors.New("want key=value:Effect, with NoSchedule, PreferNoSchedule or NoExecute")
	}
	return taint, checkPair(key, value)
}

// parseTaints parses taints that checkTaints has already accepted.
func parseTaints(texts []string) []corev1.Taint {
	var taints []corev1.Taint
	for _, text := range texts {
		if taint, err := parseTaint(text); err == nil {
			taints = append(taints, taint)
		}
	}
	return taints
}

func checkTaints(field string, taints []string, mode string) *reply {
	var seen []corev1.Taint
	for _, text := range taints {
		taint, err := parseTaint(text)
		switch {
		case err != nil:
			return invalid(field, "Invalid node taint %q: %v.", text, err)
		case slices.ContainsFunc(seen, func(t corev1.Taint) bool { return t.MatchTaint(&taint) }):
			return invalid(field, "Invalid node taint %q: another has the same key and effect.", text)
		case mode == modeSystem && taint.Key != "CriticalAddonsOnly" && taint.Effect != corev1.TaintEffectPreferNoSchedule:
			return refuse("SystemPoolHasRestrictedTaint", field, "A system pool takes only CriticalAddonsOnly and PreferNoSchedule taints, not %q.", text)
		}
		seen = append(seen, taint)
	}
	return nil
}

const (
	maxTags      = 50
	maxTagKey    = 512
	maxTagValue  = 256
	notInTagKeys = `<>%&\?/`
)

func checkTags(tags map[string]string) *reply {
	if len(tags) > maxTags {
		return aksError(http.StatusBadRequest, "TooManyTags", "The agent pool has %d tags, and may have %d.", len(tags), maxTags)
	}
	seen := map[string]bool{}
	for _, key := range slices.Sorted(maps.Keys(tags)) {
		switch {
		case strings.ContainsAny(key, notInTagKeys):
			return aksError(http.StatusBadRequest, "InvalidTagNameCharacters", "The tag name '%s' has one of the reserved characters %s.", key, notInTagKeys)
		case strings.TrimSpace(key) == "" || utf8.RuneCountInString(key) > maxTagKey:
			return aksError(http.StatusBadRequest, "InvalidTagNameLength", "The tag name '%s' must have 1 to %d characters.", key, maxTagKey)
		case utf8.RuneCountInString(tags[key]) > maxTagValue:
			return aksError(http.StatusBadRequest, "InvalidTagValueLength", "The value of the tag '%s' has over %d characters.", key, maxTagValue)
		case seen[strings.ToLower(key)]:
			return aksError(http.StatusBadRequest, "DuplicateTagName", "The tag name '%s' is given twice: names ignore case.", key)
		}
		seen[strings.ToLower(key)] = true
	}
	return nil
}

// lookupTag ignores the case of keys, as Azure does.
func lookupTag(tags map[string]string, key string) (string, bool) {
	spelled, found := findFold(slices.Collect(maps.Keys(tags)), key)
	return tags[spelled], found
}
