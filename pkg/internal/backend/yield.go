package backend

// Yielder is a Backend whose claims another controller may be serving.
type Yielder interface {
	// Yielded reports whether that is so now. Nothing may then act on the claims, their Nodes or their machines.
	Yielded() bool
}

// Yielded reports whether another controller serves a back end's claims at present.
func Yielded(b Backend) bool {
	y, ok := b.(Yielder)
	return ok && y.Yielded()
}
