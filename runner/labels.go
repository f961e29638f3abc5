package runner

import (
	"maps"
	"slices"
	"strings"

	"github.com/tenure/tenure/runner/internal/failure"
	"github.com/tenure/tenure/runner/internal/store"
)

const maxLabels = 16

// WithLabels gives the run labels, by which a [RunFilter] finds it. A run has up to 16. A name is up
// to 128 bytes and has no "=", and a value is up to 256. Both are exact text. Children do not get them.
func WithLabels(labels map[string]string) StartOption {
	labels = maps.Clone(labels)
	return func(c *startConfig) {
		if c.labels == nil {
			c.labels = map[string]string{}
		}
		maps.Copy(c.labels, labels)
	}
}

// encodeLabels gives labels as they are stored. where names them in an error.
func encodeLabels(where string, labels map[string]string) ([]string, error) {
	if len(labels) > maxLabels {
		return nil, store.Invalid("%s has %d labels, and the limit is %d", where, len(labels), maxLabels)
	}
	var encoded []string
	for name, value := range labels {
		err := failure.CheckName("name of a label in "+where, name, maxName)
		if err == nil && strings.Contains(name, "=") {
			err = store.Invalid(`the name of label %q in %s must not have "="`, name, where)
		}
		if err == nil && value != "" {
			err = failure.CheckName("value of label "+name+" in "+where, value, maxID)
		}
		if err != nil {
			return nil, err
		}
		encoded = append(encoded, store.Label(name, value))
	}
	slices.Sort(encoded)
	return encoded, nil
}

func decodeLabels(encoded []string) map[string]string {
	if len(encoded) == 0 {
		return nil
	}
	labels := make(map[string]string, len(encoded))
	for _, label := range encoded {
		name, value, _ := strings.Cut(label, "=")
		labels[name] = value
	}
	return labels
}
