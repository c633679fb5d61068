package planner

import "time"

// Options say when a split is worth making.
type Options struct {
	// MinSavingPercent is the least that a split must save, in percent of the original claim's price.
	MinSavingPercent float64 `json:"MinSavingPercent"`
	// Wait is how long a pod may stay pending while smaller machines launch first. Zero means that no claim is deferred.
	Wait time.Duration `json:"Wait"`
	// TimeLimit bounds the search in one call of Plan. Claims that the search has not reached by then are not split.
	TimeLimit time.Duration `json:"TimeLimit"`
}

// Defaults are the options that the controller uses unless its flags change them.
var Defaults = Options{MinSavingPercent: 10, Wait: 15 * time.Minute, TimeLimit: 5 * time.Second}
