package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tenure/tenure/internal/connect"
	"github.com/tenure/tenure/internal/terminal"
	"github.com/tenure/tenure/mongolock"
)

type locksReport struct {
	Locks     []lockView     `json:"locks"`
	Deadlocks []deadlockView `json:"deadlocks"`
}

type lockView struct {
	Name    string      `json:"name"`
	Holders []claimView `json:"holders"`
	Waiters []claimView `json:"waiters"`
}

type claimView struct {
	Owner     string    `json:"owner"`
	Value     string    `json:"value,omitempty"`
	Token     int64     `json:"token"`
	Since     time.Time `json:"since"`
	ExpiresAt time.Time `json:"expiresAt"`
	Weight    int       `json:"weight"`
	Limit     int       `json:"limit"`
	Revoked   bool      `json:"revoked"`
}

type deadlockView struct {
	Waits []waitView `json:"waits"`
}

type waitView struct {
	Name    string    `json:"name"`
	Waiter  claimView `json:"waiter"`
	Blocker claimView `json:"blocker"`
}

func viewClaim(c mongolock.Claim) claimView {
	return claimView{Owner: c.Owner, Value: c.Value, Token: c.Token, Since: c.Since, ExpiresAt: c.ExpiresAt, Weight: c.Weight, Limit: c.Limit, Revoked: c.Revoked}
}

func viewLock(s mongolock.State) lockView {
	return lockView{Name: s.Name, Holders: each(s.Holders, viewClaim), Waiters: each(s.Waiters, viewClaim)}
}

func viewDeadlock(d mongolock.Deadlock) deadlockView {
	return deadlockView{each(d.Waits, func(w mongolock.Wait) waitView {
		return waitView{Name: w.Name, Waiter: viewClaim(w.Waiter), Blocker: viewClaim(w.Blocker)}
	})}
}

func (c claimView) mode() string {
	switch c.Limit {
	case 0:
		return "shared"
	case 1:
		return "exclusive"
	}
	return fmt.Sprintf("%d of %d", c.Weight, c.Limit)
}

// onLocks makes cmd a command that works on the lock collection. If there is
// none, it gets a client without locks, so that a typo creates nothing.
func (a *app) onLocks(cmd *cobra.Command, do func(ctx context.Context, locks *mongolock.Client, args []string) error) *cobra.Command {
	cmd.ValidArgsFunction = cobra.NoFileCompletions
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		return a.withDatabase(func(ctx context.Context, db *mongo.Database) error {
			collections, known, err := connect.Collections(ctx, db)
			if err != nil {
				return err
			}
			var locks *mongolock.Client
			if known && !slices.Contains(collections, a.lockCollection) {
				a.note("Database %q has no collection %q: no lock was ever taken there.", db.Name(), a.lockCollection)
				locks, _ = mongolock.NewInMemory()
			} else if locks, err = connect.Locks(ctx, db.Collection(a.lockCollection)); err != nil {
				return err
			}
			defer locks.Close(ctx)
			return do(ctx, locks, args)
		})
	}
	a.databaseFlags(cmd)
	a.lockCollectionFlag(cmd)
	a.jsonFlag(cmd)
	return cmd
}

func heldLocks(ctx context.Context, locks *mongolock.Client, prefix string) ([]mongolock.State, error) {
	var all []mongolock.State
	for after := ""; ; {
		page, err := locks.List(ctx, prefix, mongolock.After(after), mongolock.WithPageSize(1000))
		all = append(all, page.Locks...)
		if after = page.Next; err != nil || after == "" {
			return all, err
		}
	}
}

func (a *app) locksCommand() *cobra.Command {
	return a.onLocks(&cobra.Command{
		Use:   "locks [PREFIX]",
		Short: "List held locks with their holders and waiters, and any deadlocks",
		Example: `  scheduler locks
  scheduler locks payment: --json`,
		Args: takes(0, 1),
	}, func(ctx context.Context, locks *mongolock.Client, args []string) error {
		prefix := strings.Join(args, "")
		// Deadlocks come first: they last, so the list then has every claim that they name.
		deadlocks, err := locks.Deadlocks(ctx)
		if err != nil {
			return err
		}
		held, err := heldLocks(ctx, locks, prefix)
		if err != nil {
			return err
		}
		deadlocks = slices.DeleteFunc(deadlocks, func(d mongolock.Deadlock) bool {
			return !slices.ContainsFunc(d.Waits, func(w mongolock.Wait) bool { return strings.HasPrefix(w.Name, prefix) })
		})
		report := locksReport{Locks: each(held, viewLock), Deadlocks: each(deadlocks, viewDeadlock)}
		return show(a, report, func() string {
			text := report.table()
			for _, d := range deadlocks {
				text += "\n" + sentence("Deadlock: %v", d) + sentence("To break it, revoke a waiter, such as token %d of %q.", d.Waits[0].Waiter.Token, d.Waits[0].Name)
			}
			return text
		})
	})
}

func (r locksReport) table() string {
	if len(r.Locks) == 0 {
		return "No locks are held.\n"
	}
	table := terminal.Table{{"LOCK", "STATE", "MODE", "OWNER", "TOKEN", "SINCE", "EXPIRES", "VALUE"}}
	for _, lock := range r.Locks {
		for i, c := range slices.Concat(lock.Holders, lock.Waiters) {
			state := "holds"
			if i >= len(lock.Holders) {
				state = "waits"
			}
			if c.Revoked {
				state += ", revoked"
			}
			table.Add(lock.Name, state, c.mode(), c.Owner, number(c.Token), relative(c.Since), relative(c.ExpiresAt), brief(c.Value))
		}
	}
	return table.String()
}

type revokeReport struct {
	Name  string    `json:"name"`
	Claim claimView `json:"claim"`
}

func (a *app) revokeCommand() *cobra.Command {
	return a.onLocks(&cobra.Command{
		Use:   "revoke NAME [TOKEN]",
		Short: "Take a lock away from a holder or a waiter",
		Long: `Take away the claim with the token, or without a token that of the only holder.
The holder finds out at its next renewal. The lock moves on when it has let go or
its lease has lapsed, so there are never two holders.`,
		Example: `  scheduler revoke migrate
  scheduler revoke builds 1798212785332003`,
		Args: takes(1, 2),
	}, func(ctx context.Context, locks *mongolock.Client, args []string) error {
		state, err := locks.Inspect(ctx, args[0])
		if err != nil {
			return err
		}
		if len(state.Holders)+len(state.Waiters) == 0 {
			held, err := heldLocks(ctx, locks, "")
			return errors.Join(err, unknown("held lock", args[0], each(held, func(s mongolock.State) string { return s.Name })))
		}
		claim, err := chooseClaim(state, args[1:])
		if err != nil {
			return err
		}
		if err := locks.Revoke(ctx, state.Name, claim.Token); err != nil {
			return err
		}
		claim.Revoked = true
		return show(a, revokeReport{Name: state.Name, Claim: viewClaim(claim)}, func() string {
			return sentence("Revoked the claim of %s on %s (token %d); at the latest it lapses %s.", claim.Owner, state.Name, claim.Token, relative(claim.ExpiresAt))
		})
	})
}

// chooseClaim picks the claim with the token, if one is given, and else the only holder's.
func chooseClaim(state mongolock.State, token []string) (mongolock.Claim, error) {
	claims := slices.Concat(state.Holders, state.Waiters)
	tokens := each(claims, func(c mongolock.Claim) string { return strconv.FormatInt(c.Token, 10) })
	switch {
	case len(token) == 0 && len(state.Holders) == 1:
		return state.Holders[0], nil
	case len(token) == 0:
		return mongolock.Claim{}, fmt.Errorf("%q has %s; add the token of one, from 'scheduler locks'", state.Name, count(len(state.Holders), "holder"))
	case !slices.Contains(tokens, token[0]):
		return mongolock.Claim{}, fmt.Errorf("%q has no claim with token %.60q; 'scheduler locks' lists those that it has", state.Name, token[0])
	}
	return claims[slices.Index(tokens, token[0])], nil
}
