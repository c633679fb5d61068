package chaos

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
)

// These bound how much the controller's heap may grow while machines come and go. It remembers each machine for
// some minutes, in its inventory and in the filters for repeated events, and it keeps idle connections.
const (
	spareHeap      = 1 << 20
	heapPerMachine = 64 << 10
)

var (
	goroutineTotal = regexp.MustCompile(`^goroutine profile: total (\d+)`)
	heapAlloc      = regexp.MustCompile(`(?m)^# HeapAlloc = (\d+)$`)
)

// Level is the goroutines and memory that the controller holds while it is idle.
type Level struct {
	Goroutines int
	// Heap is the number of live bytes after a garbage collection.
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

// ReturnedTo reports a leak if the controller holds too much more than it did before some machines came and went.
// Idle connections have goroutines too, so only one for every two machines counts as a leak.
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
