package manifest

import (
	"encoding/json"
	"iter"
	"maps"
	"slices"
)

// members yields the fields of a decoded mapping or the items of a list, each with its step in a path.
func members(value any) iter.Seq2[string, any] {
	return func(yield func(string, any) bool) {
		switch value := value.(type) {
		case map[string]any:
			for _, key := range slices.Sorted(maps.Keys(value)) {
				if !yield("."+key, value[key]) {
					return
				}
			}
		case []any:
			for i, item := range value {
				if !yield(itemStep(i), item) {
					return
				}
			}
		}
	}
}

// find returns the first value, at any depth, that match accepts. match also gets the last two steps of the value's path.
func find(value any, parent string, match func(parent, step string, value any) bool) (path string, found any) {
	for step, member := range members(value) {
		if match(parent, step, member) {
			return step, member
		}
		if path, found := find(member, step, match); path != "" {
			return step + path, found
		}
	}
	return "", nil
}

// narrowDown narrows a value that fails a check down to the part at fault, by checking copies that hold less and less of it.
// It is needed because a decoder's error does not say where the decoder was, least of all for a quantity.
func narrowDown(value any, check func(any) error) (path string, culprit any, err error) {
	_, isList := value.([]any)
	var empty any = map[string]any{}
	if isList {
		empty = []any{}
	}
	// If even an empty list or mapping fails, the value has the wrong type, and none of its members is at fault.
	if check(empty) == nil {
		for step, member := range members(value) {
			alone := func(member any) error {
				if isList {
					return check([]any{member})
				}
				return check(map[string]any{step[1:]: member})
			}
			if alone(member) != nil {
				path, culprit, err := narrowDown(member, alone)
				return step + path, culprit, err
			}
		}
	}
	return "", value, check(value)
}

func toJSON(value any) []byte {
	data, _ := json.Marshal(value) // It was decoded from JSON, so this cannot fail.
	return data
}
