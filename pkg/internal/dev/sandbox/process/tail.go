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

// Tail returns the last lines of a log after offset, formatted to be appended to an error message. It returns "" if there are none.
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
