package replay

import (
	"context"
	"errors"
	"slices"

	"github.com/google/uuid"

	"github.com/tenure/tenure/runner/internal/failure"
	"github.com/tenure/tenure/runner/internal/store"
)

// Lock ends the memo with a fence token, once the run holds the key. It returns an error only if the
// pass has halted, or the wait was given up.
func (c *Call) Lock(ctx context.Context, key string) error {
	if c.Memo.GivenUp != "" {
		if err := c.withdraw(); err != nil {
			return err
		}
		if err := c.replayGivenUp(ctx); err != nil {
			return err
		}
	}
	if c.Memo.Ended() {
		return c.replayLock()
	}
	err := c.awaitGrant(ctx, key)
	if c.Memo.GivenUp != "" && !errors.Is(err, failure.ErrHalted) {
		if halted := c.withdraw(); halted != nil {
			return halted
		}
	}
	return err
}

func (c *Call) awaitGrant(ctx context.Context, key string) error {
	p := c.pass
	defer c.markWaiting(ctx)()
	if c.Memo.Ticket == "" {
		if err := c.takeTicket(key); err != nil {
			return err
		}
	}
	granted := result(c.Memo.Ticket)
	var arrived bool
	if p.View(func(run *store.Run) { _, arrived = granted(run) }); !arrived {
		if err := c.join(); err != nil {
			return err
		}
	}
	return c.Await(ctx, Wait{Sources: []Source{granted}, Awaits: store.Awaited(store.KindLock, c.Memo.Lock)})
}

func (c *Call) takeTicket(key string) error {
	var held []store.Step
	c.pass.View(func(run *store.Run) {
		held = slices.DeleteFunc(run.OpenLocks(), func(other store.Step) bool { return other.Lock != key || !run.WantsLock(other) })
	})
	if len(held) > 0 {
		return c.Fail(failure.Invalid("the run has taken the key %q already, as lock %q; locks are not reentrant", key, held[0].Name))
	}
	c.Memo.Lock, c.Memo.Ticket = key, store.KeyOf(uuid.NewString())
	if err := c.save(); err != nil {
		return err
	}
	return c.check()
}

// join queues the call's ticket, and reads the grant if that came at once.
func (c *Call) join() error {
	p := c.pass
	ticket := store.LockTicket{
		ID: c.Memo.Ticket, Run: p.run.ID, Born: p.run.CreatedAt, Claims: p.lease.Hold.Claims, Step: c.Memo.Name, Since: c.clock().Now(),
	}
	var joined bool
	if p.lease.Do(func(ctx context.Context) (err error) {
		if joined, err = p.env.Runs.JoinLock(ctx, c.Memo.Lock, ticket); err != nil {
			return err
		}
		return p.Refresh(ctx)
	}) && !joined {
		return c.Fail(failure.TooLarge("%d runs hold or wait for the key %q already", store.MaxLockQueue, c.Memo.Lock))
	}
	return c.check()
}

// leaveQueue takes a lock's ticket out of its queue. The run must have stored that it is done with it.
func (c *Call) leaveQueue(lock store.Step) error {
	if !c.pass.lease.Do(func(ctx context.Context) error { return c.pass.env.Runs.LeaveLock(ctx, lock) }) {
		return c.check()
	}
	return nil
}

// withdraw is leaveQueue for a wait that was given up or aborted.
func (c *Call) withdraw() error {
	if c.Memo.Ticket == "" {
		return nil
	}
	if err := c.leaveQueue(c.Memo); err != nil {
		return err
	}
	// It takes the place of the grant, and shows that the ticket is void should a late join queue it again.
	void := store.Step{Name: c.Memo.Name, Kind: store.KindResult, Ticket: c.Memo.Ticket, EndedAt: c.clock().Now(), Aborted: true}
	c.Memo.Ticket = ""
	_, err := c.saveIf(store.StepWrite{With: map[string]store.Step{store.ResultKey(void.Ticket): void}})
	return err
}

// replayLock notes a lock that an earlier pass has gone on to unlock. Until this pass has come as far,
// the job believes that it holds the lock.
func (c *Call) replayLock() error {
	p := c.pass
	p.mu.Lock()
	unlock, unlocked := p.run.Steps[store.UnlockKey(c.key)]
	if unlocked {
		put(&p.path.unlocked, c.key, []string{c.key, store.UnlockKey(c.key), store.ResultKey(c.Memo.Ticket)})
	}
	p.mu.Unlock()
	if unlocked && !unlock.Ended() {
		return c.leaveQueue(c.Memo)
	}
	return nil
}

// hasEffects reports whether a call of the kind does what a lock may be meant to guard. Another lock
// counts, or the run would take the two in the reverse of the job's order.
func hasEffects(kind string) bool {
	return kind == store.KindStep || kind == store.KindAnswer || kind == store.KindChild || kind == store.KindMap || kind == store.KindLock
}

// relock keeps a job from new work under a lock that it has only replayed, as after a failed attempt
// with a deferred Unlock. It parks the run for no time and forgets the lock, so that the next pass
// takes it again. The caller holds mu.
func (p *Pass) relock() error {
	p.parkUntil(p.env.Runs.Clock.Now())
	for _, keys := range p.path.unlocked {
		p.park.Forget = append(p.park.Forget, keys...)
	}
	return p.refusal()
}

// Unlock frees the lock that the run took under name.
func Unlock(ctx context.Context, name string) error {
	key := store.KeyOf(name)
	c, err := enter(ctx, store.UnlockKey(key), name, store.KindUnlock)
	if err != nil {
		return err
	}
	defer c.Leave()
	p := c.pass
	p.mu.Lock()
	lock, reached := p.run.Steps[key], p.path.visits[key] > 0
	delete(p.path.unlocked, key)
	p.mu.Unlock()
	switch {
	case c.Memo.Ended():
		return nil
	case !reached || lock.Kind != store.KindLock || !lock.Ended() || lock.GivenUp != "":
		return c.Fail(failure.Invalid("the run holds no lock of that name; give Unlock the name that Lock was given"))
	}
	c.Memo.Ticket = lock.Ticket
	if err := c.save(); err != nil {
		return err
	}
	if err := c.leaveQueue(lock); err != nil {
		return err
	}
	return c.Finish(ctx)
}

// abortLockWaits leaves the queues in which a run that has failed is only waiting. A compensation may
// want the same key.
func abortLockWaits(ctx context.Context, locks []store.Step) error {
	for _, lock := range locks {
		if lock.Ended() && lock.GivenUp == "" && !lock.Aborted {
			continue
		}
		c, err := Enter(ctx, lock.Name, store.KindLock)
		if err != nil {
			return err
		}
		if c.Memo.Aborted = !c.Memo.Ended(); c.Memo.Aborted {
			err = c.save()
		}
		if err == nil {
			err = c.withdraw()
		}
		if c.Leave(); err != nil {
			return err
		}
	}
	return nil
}
