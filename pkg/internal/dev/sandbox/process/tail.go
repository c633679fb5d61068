package process

import (
	"io"
	"os"
	"strings"
)

const (
	tailLines = 15
	tailBytes = 16 << 10
)

// Tail quotes the last lines of a log, from an offset on, in a form that ends an error message.
// It is empty if there is nothing to show.
func Tail(path string, offset int64) string {
	f, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return ""
	}
	data, _ := io.ReadAll(io.NewSectionReader(f, max(offset, info.Size()-tailBytes), tailBytes))
	text := strings.TrimSpace(string(data))
	if text == "" {
		return ""
	}
	lines := strings.Split(text, "\n")
	return "\nthe end of " + path + ":\n  " + strings.Join(lines[max(0, len(lines)-tailLines):], "\n  ")
}
