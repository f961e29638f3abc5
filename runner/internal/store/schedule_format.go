package store

import (
	"regexp"
	"slices"
)

// Manual is the expression of a schedule that has no ticks.
const Manual = "@manual"

// newerExpr matches the expressions that format 1 does not have: Manual, and those with L, W or #.
var newerExpr = regexp.MustCompile(`(?i)^@manual$|#|\bLW?\b|\dW\b|(\d|sun|mon|tue|wed|thu|fri|sat|day)L\b`)

// OldestFormat is the oldest format that reads all of the schedule correctly.
func (s *Schedule) OldestFormat() int {
	added := slices.ContainsFunc(s.Firing.Pending, func(t Tick) bool { return t.Run != "" })
	if added || !s.Firing.PausedUntil.IsZero() || newerExpr.MatchString(s.Spec.Expr) {
		return max(Format2, s.MinFormat())
	}
	return s.MinFormat()
}
