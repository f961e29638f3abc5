package dashboard

import (
	"context"

	"github.com/tenure/tenure/mongolock"
)

const (
	locksPerPage = 50
	// claimsPerLock is how many holders, and how many waiters, a lock shows in a list.
	claimsPerLock = 8
)

type lockList struct {
	Prefix    string
	Locks     []lock
	Deadlocks []mongolock.Deadlock
	Pager     pager
	Control   bool
}

func (v lockList) subject() string { return v.Prefix }

type lock struct {
	Name             string
	Holders, Waiters int
	Claims           []claim
	Hidden           int
}

type claim struct {
	mongolock.Claim
	// Place is 0 for a holder, and counts from 1 in the queue.
	Place int
}

func (d *dashboard) lockList(ctx context.Context, at visit) (lockList, error) {
	query := at.query
	v := lockList{Prefix: query.Get("prefix"), Control: at.denied == nil}
	found, err := d.locks.List(ctx, v.Prefix, mongolock.After(query.Get("after")), mongolock.WithPageSize(locksPerPage))
	if err != nil {
		return v, err
	}
	v.Pager = pagerOf("locks", query, found.Next)
	for _, state := range found.Locks {
		shown := claimsPerLock
		if state.Name == v.Prefix {
			shown = len(state.Holders) + len(state.Waiters)
		}
		l := lock{Name: state.Name, Holders: len(state.Holders), Waiters: len(state.Waiters)}
		for _, holder := range state.Holders[:min(shown, l.Holders)] {
			l.Claims = append(l.Claims, claim{Claim: holder})
		}
		for i, waiter := range state.Waiters[:min(shown, l.Waiters)] {
			l.Claims = append(l.Claims, claim{Claim: waiter, Place: i + 1})
		}
		l.Hidden = l.Holders + l.Waiters - len(l.Claims)
		v.Locks = append(v.Locks, l)
	}
	v.Deadlocks, err = d.locks.Deadlocks(ctx)
	return v, err
}
