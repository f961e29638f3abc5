package order

import (
	"context"
	"slices"

	"github.com/tenure/tenure/runner/internal/store"
)

const (
	// maxRings is how many levels are read before any of their runs is offered.
	maxRings = 8
	// maxPage is the most keys that are read at once, when one page after another cannot go.
	maxPage = 1000
)

// A filling is one call of Fill.
type filling struct {
	*Picker
	batch    Batch
	work     Work
	fullJobs map[string]bool
	taken    []string
}

// A ring is one round of a level's keys: from after start to the end, and then up to start.
type ring struct {
	store.Level
	start, after string
	lap          lap
	// open has the keys whose first run was taken, and which may have more that can go.
	open []string
}

type lap int

const (
	toTheEnd lap = iota
	toTheStart
	round
)

func (f *filling) levelsBelow(ctx context.Context, below int) (all []store.Level, _ error) {
	jobs := slices.DeleteFunc(slices.Clone(f.work.Jobs), func(job string) bool { return f.fullJobs[job] })
	for _, queue := range f.work.Queues {
		levels, err := f.store.Levels(ctx, queue, jobs, below)
		if err != nil {
			return nil, err
		}
		all = append(all, levels...)
	}
	return all, nil
}

// fill offers the runs of one priority, and reports whether more of them may be able to go.
func (f *filling) fill(ctx context.Context, priority int, levels []store.Level) (bool, error) {
	slices.SortStableFunc(levels, func(a, b store.Level) int { return f.levels.get(a).Compare(f.levels.get(b)) })
	unkeyed, more, err := f.unkeyed(ctx, priority, levels)
	if err != nil {
		return false, err
	}
	rings := make([]*ring, len(levels))
	for i, level := range levels {
		rings[i] = &ring{Level: level, start: f.cursors.get(level), after: f.cursors.get(level)}
	}
	first := min(len(unkeyed), 1)
	if err := f.goRound(ctx, rings, unkeyed[:first]); err != nil || f.batch.Room() == 0 {
		return err == nil, err
	}
	deeper, err := f.goDeeper(ctx, rings, unkeyed[first:])
	return more || deeper || f.batch.Room() == 0, err
}

func (f *filling) unkeyed(ctx context.Context, priority int, levels []store.Level) (_ []store.Candidate, more bool, _ error) {
	if priority == 0 {
		return f.work.Plain, f.work.MorePlain, nil
	}
	var runs []store.Candidate
	s := f.work.Search
	s.Limit = f.batch.Room()
	jobs := make([]string, len(levels))
	for i, level := range levels {
		jobs[i] = level.Job
	}
	slices.Sort(jobs)
	for s.Jobs = range slices.Chunk(slices.Compact(jobs), store.MaxSearchJobs) {
		found, err := f.store.Unkeyed(ctx, s, priority)
		if err != nil {
			return nil, false, err
		}
		runs = append(runs, found...)
	}
	slices.SortStableFunc(runs, func(a, b store.Candidate) int { return a.Turn.Compare(b.Turn) })
	return runs[:min(len(runs), s.Limit)], len(runs) >= s.Limit, nil
}

// goRound offers the first run of every key, until the batch is full.
func (f *filling) goRound(ctx context.Context, rings []*ring, unkeyed []store.Candidate) error {
	byLevel := make(map[store.Level]*ring, len(rings))
	for _, r := range rings {
		byLevel[r.Level] = r
	}
	going := slices.Clone(rings)
	for size := f.batch.Room(); f.batch.Room() > 0 && len(going)+len(unkeyed) > 0; size, unkeyed = min(2*size, maxPage), nil {
		lists := [][]store.Candidate{unkeyed}
		for _, r := range going[:min(len(going), maxRings)] {
			heads, err := f.turnPage(ctx, r, size)
			if err != nil {
				return err
			}
			lists = append(lists, heads)
		}
		err := f.offer(ctx, lists, func(run store.Candidate, v Verdict) {
			if r := byLevel[run.Level()]; run.Turn.Key != "" && v == Taken {
				r.open = append(r.open, run.Turn.Key)
			}
		})
		if err != nil {
			return err
		}
		going = slices.DeleteFunc(going, func(r *ring) bool {
			if r.lap == round && !f.fullJobs[r.Job] && f.batch.Room() > 0 {
				f.cursors.set(r.Level, "") // Every key has had its chance.
			}
			return r.lap == round || f.fullJobs[r.Job]
		})
	}
	return nil
}

// turnPage reads the first runs of the ring's next keys.
func (f *filling) turnPage(ctx context.Context, r *ring, size int) (heads []store.Candidate, _ error) {
	for len(heads) == 0 && r.lap != round {
		page, err := f.store.Heads(ctx, store.KeySearch{Level: r.Level, After: r.after, By: f.work.By, Except: f.work.Except, Limit: size})
		if err != nil {
			return nil, err
		}
		switch heads, r.after = page.Runs, page.Next; {
		case r.lap == toTheStart:
			heads = slices.DeleteFunc(heads, func(run store.Candidate) bool { return run.Turn.Key > r.start })
			if page.Next == "" || page.Next >= r.start {
				r.lap = round
			}
		case page.Next == "" && r.start == "":
			r.lap = round
		case page.Next == "":
			r.lap = toTheStart
		}
	}
	return heads, nil
}

// goDeeper shares the batch's room out among the open keys, and reports whether one of them may have
// more than its share.
func (f *filling) goDeeper(ctx context.Context, rings []*ring, unkeyed []store.Candidate) (more bool, _ error) {
	rings = slices.DeleteFunc(rings, func(r *ring) bool { return len(r.open) == 0 || f.fullJobs[r.Job] })
	keys := min(len(unkeyed), 1)
	for _, r := range rings {
		keys += len(r.open)
	}
	if keys == 0 {
		return false, nil
	}
	share := (f.batch.Room() + keys - 1) / keys
	lists := [][]store.Candidate{unkeyed[:min(len(unkeyed), share)]}
	// lasts has the last run of each key that has a whole share.
	lasts := map[string]bool{}
	for _, r := range rings {
		s := store.KeySearch{Level: r.Level, Keys: r.open, By: f.work.By, Except: slices.Concat(f.work.Except, f.taken), Limit: share}
		runs, err := f.store.Fronts(ctx, s)
		if err != nil {
			return false, err
		}
		for len(runs) > 0 {
			n := 1
			for n < len(runs) && runs[n].Turn.Key == runs[0].Turn.Key {
				n++
			}
			lists, lasts[runs[n-1].ID], runs = append(lists, runs[:n]), n == share, runs[n:]
		}
	}
	err := f.offer(ctx, lists, func(run store.Candidate, v Verdict) { more = more || v == Taken && lasts[run.ID] })
	return more || len(unkeyed) > share, err
}

func (f *filling) offer(ctx context.Context, lists [][]store.Candidate, note func(store.Candidate, Verdict)) error {
	runs := f.merge(lists, f.work.By)
	verdicts, err := f.batch.Offer(ctx, runs)
	for i, v := range verdicts {
		switch run := runs[i]; v {
		case Taken, TakenLast:
			if f.served(run, f.work.By); run.Turn.Key != "" {
				f.cursors.set(run.Level(), run.Turn.Key)
			}
			f.taken = append(f.taken, run.ID)
		case JobFull:
			f.fullJobs[run.Job] = true
		case Full, KeyFull:
		}
		note(runs[i], v)
	}
	return err
}
