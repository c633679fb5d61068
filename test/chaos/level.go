package chaos

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
)

// What a process may gain over a churn of machines. It remembers each for some minutes, in its inventory and in the
// filters for repeated events, and it keeps idle connections. A goroutine for every second machine is more than that.
const (
	spareHeap      = 1 << 20
	heapPerMachine = 64 << 10
)

var (
	goroutineTotal = regexp.MustCompile(`^goroutine profile: total (\d+)`)
	heapAlloc      = regexp.MustCompile(`(?m)^# HeapAlloc = (\d+)$`)
)

// Level is what a process holds while it is idle.
type Level struct {
	Goroutines int
	// Heap is the bytes that are live after a collection.
	Heap int
}

func (l Level) String() string {
	return fmt.Sprintf("%d goroutines and %.1f MiB", l.Goroutines, float64(l.Heap)/(1<<20))
}

// ParseLevel reads the text forms of a goroutine profile and a heap profile.
func ParseLevel(goroutines, heap string) (Level, error) {
	total, alloc := goroutineTotal.FindStringSubmatch(goroutines), heapAlloc.FindStringSubmatch(heap)
	if total == nil || alloc == nil {
		return Level{}, errors.New("the profiles lack the count of goroutines or HeapAlloc")
	}
	count, countErr := strconv.Atoi(total[1])
	bytes, bytesErr := strconv.Atoi(alloc[1])
	return Level{Goroutines: count, Heap: bytes}, errors.Join(countErr, bytesErr)
}

// ReturnedTo compares a process with its earlier self, after some machines have come and gone.
func (l Level) ReturnedTo(before Level, machines int) error {
	var errs []error
	if l.Goroutines >= before.Goroutines+machines/2 {
		errs = append(errs, ErrGoroutines)
	}
	if l.Heap >= before.Heap+spareHeap+machines*heapPerMachine {
		errs = append(errs, ErrMemory)
	}
	if len(errs) > 0 {
		return fmt.Errorf("%s before %d machines, and %s after: %w", before, machines, l, errors.Join(errs...))
	}
	return nil
}
