package session

import "fmt"

// The exit codes, which scripts rely on.
const (
	ExitOK = 0
	// ExitError is for any error of a command: no answer could be given.
	ExitError = 1
	// ExitUsage is for a UsageError, and for flags and arguments that cobra refuses.
	ExitUsage = 2
	// ExitAttention means that the answer was printed, and that a user must act.
	ExitAttention = 3
	// ExitWaiting means that the answer was printed, and that only time is needed.
	ExitWaiting     = 4
	ExitInterrupted = 130
)

// Exit is the error of a command that has already printed its answer. It only sets the exit code.
type Exit int

func (e Exit) Error() string { return fmt.Sprintf("exit code %d", int(e)) }

// UsageError means that the command line is wrong.
type UsageError struct{ message string }

func (e *UsageError) Error() string { return e.message }

func Usagef(format string, args ...any) error { return &UsageError{fmt.Sprintf(format, args...)} }
