package main

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

type figure string

const (
	perSecond      figure = "per second"
	p50            figure = "p50 ms"
	p99            figure = "p99 ms"
	commands       figure = "commands per grant"
	elapsed        figure = "seconds"
	heap           figure = "heap KiB"
	heapEach       figure = "heap bytes each"
	goroutinesEach figure = "goroutines each"
	lost           figure = "lost"
)

// figures are the outcome of one measurement.
type figures map[figure]float64

func (f figures) String() string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(f)) {
		parts = append(parts, fmt.Sprintf("%s: %s", name, number(f[name])))
	}
	return strings.Join(parts, ", ")
}

// quantile interpolates between the two nearest values.
func quantile(values []float64, q float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	at := q * float64(len(sorted)-1)
	i := int(at)
	return sorted[i] + (at-float64(i))*(sorted[min(i+1, len(sorted)-1)]-sorted[i])
}

func number(v float64) string {
	if v >= 100 {
		return strconv.FormatFloat(v, 'f', 0, 64)
	}
	return strconv.FormatFloat(v, 'g', 3, 64)
}
