// Package search has the parts of a run filter that only the dashboard sets. They are here, and not
// in package runner, so that they are no part of its public API.
package search

// Settings change how ListRuns searches.
type Settings struct {
	// ScanLimit bounds the cost of a page whose runs no one index holds, such as those of a job in a
	// state. The search stops after that many runs, so a page can be short or empty, and yet have a Next.
	// Without it the search goes on until the page is full.
	ScanLimit int
	// LastFailures asks for one page of the runs that have failed since the filter's EndedSince, the
	// last to end first. Of the filter's other fields only Limit counts.
	LastFailures bool
}

// Hidden gives Settings to the struct that embeds it, without a field or method that others can name.
type Hidden struct{ settings Settings }

func (h *Hidden) hidden() *Settings { return &h.settings }

// Of returns the settings of a *runner.RunFilter.
func Of(filter interface{ hidden() *Settings }) *Settings { return filter.hidden() }
