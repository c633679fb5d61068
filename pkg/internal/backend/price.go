package backend

// Pricer is a Backend that can price a machine without its claim or its NodeClass, both of which may be gone.
type Pricer interface {
	// Price is the present list price in US dollars an hour, or zero if it is unknown. It answers from memory.
	Price(m Machine) float64
}
