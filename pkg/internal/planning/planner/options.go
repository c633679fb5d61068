package planner

import "time"

// Options say when a split is worth making.
type Options struct {
	// MinSavingPercent is the least that a split must take off a claim's price.
	MinSavingPercent float64 `json:"MinSavingPercent"`
	// Wait is how long a pod may be pending while smaller machines go first. With zero, none waits.
	Wait time.Duration `json:"Wait"`
	// TimeLimit bounds the search of one plan. Claims that it does not reach stay as they are.
	TimeLimit time.Duration `json:"TimeLimit"`
}

// Defaults are the controller's, unless its flags say otherwise.
var Defaults = Options{MinSavingPercent: 10, Wait: 15 * time.Minute, TimeLimit: 5 * time.Second}
