package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tenure/tenure/internal/child"
	"github.com/tenure/tenure/internal/connect"
	"github.com/tenure/tenure/internal/terminal"
	"github.com/tenure/tenure/mongolock"
)

// A lockCall is one "scheduler lock".
type lockCall struct {
	*app
	name    string
	command []string

	wait, maxHold  time.Duration
	noWait, shared bool
	permits, take  int
	owner          string
	busyCode       int

	// interrupted says that SIGINT ended the wait or the command, and ctrlC is [child.Result.CtrlC].
	interrupted, ctrlC bool
}

func (a *app) lockCommand() *cobra.Command {
	c := &lockCall{app: a}
	cmd := &cobra.Command{
		Use:   "lock NAME [flags] -- COMMAND...",
		Short: "Run a command under a lock, like flock for a cluster",
		Long: `Wait for a lock, run a command, and release the lock. The command gets the fence
token in SCHEDULER_FENCE_TOKEN and the signals that this process gets. If the
lease is lost, it is stopped before anyone else can have the lock.

The exit code is the command's, or 75 if the lock was busy, 76 if the lease was
lost, and 125 after any other failure of the scheduler's own.`,
		Example: `  scheduler lock migrate -- ./migrate up
  scheduler lock deploy --wait 5m -- ./deploy
  scheduler lock dataset --shared -- ./report
  scheduler lock builds --permits 4 -- make`,
		Args: func(cmd *cobra.Command, args []string) error {
			if cmd.ArgsLenAtDash() != 1 || len(args) < 2 {
				return usagef("write one name, then --, then the command: scheduler lock NAME -- COMMAND")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			c.name, c.command = args[0], args[1:]
			opts, err := c.options(cmd.Flags().Changed)
			if err != nil {
				return err
			}
			err = a.withDatabase(func(ctx context.Context, db *mongo.Database) error { return c.run(ctx, db, opts) })
			if c.interrupted {
				child.EndByInterrupt(c.ctrlC)
			}
			return err
		},
	}
	f := cmd.Flags()
	f.SortFlags = false
	f.DurationVarP(&c.wait, "wait", "w", 0, "give up after waiting for this long, instead of never")
	f.BoolVarP(&c.noWait, "no-wait", "n", false, "give up at once if the lock is busy")
	f.IntVarP(&c.busyCode, "conflict-exit-code", "E", exitLockBusy, "the exit `code` after giving up")
	f.BoolVarP(&c.shared, "shared", "s", false, "hold it together with others who have --shared")
	f.IntVar(&c.permits, "permits", 0, "make it a semaphore with this `number` of permits")
	f.IntVar(&c.take, "take", 1, "the `number` of those permits to take")
	f.DurationVar(&c.maxHold, "max-hold", 0, "lose the lease after holding it for this long")
	f.StringVar(&c.owner, "owner", "", "a `label` for the claim, instead of the host and process id")
	a.leaseFlags(cmd)
	a.databaseFlags(cmd)
	a.lockCollectionFlag(cmd)
	fromEnvironment(cmd, "owner")
	cmd.MarkFlagsMutuallyExclusive("wait", "no-wait")
	cmd.MarkFlagsMutuallyExclusive("shared", "permits")
	return cmd
}

func (c *lockCall) options(given func(flag string) bool) ([]mongolock.Option, error) {
	opts := []mongolock.Option{mongolock.WithTTL(c.ttl), mongolock.WithOwner(c.owner)}
	if c.noWait || given("wait") {
		opts = append(opts, mongolock.WithMaxWait(c.wait))
	}
	if c.shared {
		opts = append(opts, mongolock.Shared())
	}
	if given("permits") {
		opts = append(opts, mongolock.WithPermits(c.take, c.permits))
	} else if given("take") {
		return nil, usagef("--take needs --permits")
	}
	if given("max-hold") {
		opts = append(opts, mongolock.WithMaxHold(c.maxHold))
	}
	if c.busyCode < 0 || c.busyCode > 255 {
		return nil, usagef("--conflict-exit-code must be from 0 to 255")
	}
	if err := mongolock.Validate(c.name, opts...); err != nil {
		return nil, usageError{err}
	}
	return opts, nil
}

func (c *lockCall) run(ctx context.Context, db *mongo.Database, opts []mongolock.Option) error {
	locks, err := connect.Locks(ctx, db.Collection(c.lockCollection))
	if err != nil {
		return err
	}
	ctx = context.WithoutCancel(ctx)
	defer locks.Close(ctx)
	// Nothing is printed while the lock is held: on a closed pipe, that ends the process.
	env, withheld := withoutSecrets(os.Environ(), c.uri)
	for _, name := range withheld {
		c.note("scheduler: the command does not get %s, which repeats the password in the URI", name)
	}
	lease, err := c.acquire(ctx, locks, opts)
	if errors.Is(err, mongolock.ErrLocked) {
		if c.busyCode == 0 { // The caller takes it for the normal course of things.
			return nil
		}
		return &exitError{c.busyCode, err}
	} else if err != nil {
		return err
	}

	result, err := child.Run(lease.Context(), child.Command{
		Args: c.command, Attach: true, ValidUntil: lease.ValidUntil, Grace: c.killAfter,
		Env: env, Vars: []string{"SCHEDULER_LOCK=" + c.name, "SCHEDULER_FENCE_TOKEN=" + strconv.FormatInt(lease.Token(), 10)},
	})
	loss := lease.Err()
	if err := lease.Release(ctx); err != nil && !errors.Is(err, mongolock.ErrLeaseLost) {
		c.note("scheduler: the lock comes free within %v: %v", c.ttl, err)
	}
	if result.Stragglers {
		c.note("scheduler: stopped the processes that the command left running")
	}

	switch _, exited := errors.AsType[*child.ExitError](err); {
	case err == nil:
		return nil
	case exited:
		c.interrupted, c.ctrlC = result.Signal == syscall.SIGINT, result.CtrlC
		return &exitError{code: result.Code}
	case errors.Is(err, child.ErrLeaseExpired), errors.Is(err, mongolock.ErrLeaseLost):
		if loss == nil {
			loss = fmt.Errorf("the lease on %q was about to end: --max-hold was near, or it could not be renewed", c.name)
		}
		return &exitError{exitLockLost, fmt.Errorf("stopped the command: %w", loss)}
	case result.Code == 126, result.Code == 127:
		return &exitError{result.Code, err}
	}
	return err
}

// acquire waits for the lock. A signal meanwhile gives up the place in the
// queue, which others would otherwise wait behind until it lapses.
func (c *lockCall) acquire(ctx context.Context, locks *mongolock.Client, opts []mongolock.Option) (*mongolock.Lease, error) {
	signals := make(chan os.Signal, 1)
	for _, sig := range []os.Signal{os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT} {
		if !signal.Ignored(sig) {
			signal.Notify(signals, sig)
		}
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var lease *mongolock.Lease
	var err error
	acquired := make(chan struct{})
	go func() {
		defer close(acquired)
		lease, err = locks.Acquire(ctx, c.name, opts...)
	}()

	var received os.Signal
	slow := time.After(time.Second)
	for waiting := true; waiting; {
		select {
		case received = <-signals:
			cancel()
		case <-slow:
			if terminal.Is(c.stderr) {
				c.note("scheduler: waiting for %q; 'scheduler locks' shows who has it", c.name)
			}
		case <-acquired:
			waiting = false
		}
	}
	signal.Stop(signals)
	if len(signals) > 0 {
		received = <-signals
	}
	if sig, ok := received.(syscall.Signal); ok {
		c.interrupted = sig == syscall.SIGINT
		return nil, &exitError{code: 128 + int(sig)} // Closing the client releases a lease that came at that moment.
	}
	return lease, err
}
