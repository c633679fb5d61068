package aks

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/samber/lo"

	"github.com/joiner-dev/joiner/pkg/internal/backend"
)

func TestSharedPoolsFillInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, pools := newLocationIndex(), newSharedPools(nil)
		assign := func(name backend.MachineID) backend.Group { return d.assign(name, pools).(*sharedPool).name }
		d.observe(pools[0], nil, sharedPoolSize-2, time.Now())
		equal(t, "with room for two", []backend.Group{assign("a"), assign("b"), assign("c"), assign("a")}, []backend.Group{"joiner0", "joiner0", "joiner1", "joiner0"})

		time.Sleep(locationTTL - time.Second)
		d.observe(pools[0], []backend.MachineID{"a"}, sharedPoolSize-1, time.Now())
		equal(t, "while the list lacks one", assign("d"), "joiner1")
		time.Sleep(time.Second)
		d.observe(pools[0], []backend.MachineID{"a"}, sharedPoolSize-1, time.Now())
		equal(t, "once that one never came", assign("e"), "joiner0")
		equal(t, "a retry", assign("c"), "joiner1")

		counts := lo.CountValues(lo.Times(3998, func(i int) string { return string(assign(backend.MachineID(fmt.Sprint(i)))) }))
		equal(t, "up to the limit", counts, map[string]int{"joiner1": 998, "joiner2": 1000, "joiner3": 1000, "joiner4": 1000})
	})
}

func TestOnlyTheLatestListProvesOwnership(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, pools := newLocationIndex(), newSharedPools(nil)
		early := time.Now()
		d.observe(pools[0], []backend.MachineID{"a", "b"}, 2, early)
		time.Sleep(time.Second)
		d.observe(pools[0], []backend.MachineID{"a"}, 2, time.Now())
		d.observe(pools[0], []backend.MachineID{"a", "b"}, 2, early)
		equal(t, "a, b, and a elsewhere", []bool{d.listedWithin("a", pools[0], maxStateAge), d.listedWithin("b", pools[0], maxStateAge), d.listedWithin("a", pools[1], maxStateAge)},
			[]bool{true, false, false})

		time.Sleep(locationTTL)
		equal(t, "an old list", d.listedWithin("a", pools[0], maxStateAge), false)
		d.observe(pools[0], []backend.MachineID{"a"}, 1, time.Now())
		equal(t, "remembered", lo.Keys(d.entries), []backend.MachineID{"a"})
	})
}
