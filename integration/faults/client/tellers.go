//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/tenure/tenure/integration/faults/history"
	"github.com/tenure/tenure/runner"
)

// Each client sends orders to a teller of its own. That is a run which makes one transfer after
// another, and continues. It outlives its client, and ends only when it is closed.

const (
	tellerJob = history.Sagas + "-teller"

	orders = runner.Signal[order]("order")
	// served is the number of the last order that a teller has dealt with.
	served = runner.Query[int]("served")

	ordersAGeneration, maxUnserved = 2, 3
)

// An order asks for a transfer, or closes the teller.
type order struct {
	ID      string
	Closes  bool
	Number  int
	From    string
	Credits []credit
	// Timeout is how long the teller waits before it cancels the transfer.
	Timeout time.Duration
}

type credit struct {
	To     string
	Amount int64
}

func (o order) amount() (sum int64) {
	for _, c := range o.Credits {
		sum += c.Amount
	}
	return sum
}

func (c *client) newOrder(random *rand.Rand, number int) order {
	o := order{ID: c.newID(), Number: number, From: fmt.Sprint("payer-", random.IntN(2)), Timeout: time.Hour}
	for range 2 {
		o.Credits = append(o.Credits, credit{fmt.Sprint("payee-", random.IntN(8)), 1 + random.Int64N(1000)})
	}
	switch number % 5 {
	case 3:
		o.Credits[random.IntN(2)].To = closedAccount
	case 4:
		o.Timeout = upTo(random, time.Second)
	}
	return o
}

func (c *client) startSagas(ctx context.Context) error {
	b, err := c.openBank(ctx)
	if err != nil {
		return err
	}
	teller, err := runner.Define(c.jobs, tellerJob, b.teller, runner.WithRetry(persistently()))
	if err != nil {
		return err
	}
	id, sent := "teller-"+c.name, 0
	var next order // It is sent until that is acknowledged.
	c.every(c.pace, func(random *rand.Rand) error {
		ctx, cancel := context.WithTimeout(ctx, c.ttl)
		defer cancel()
		done, err := served.Get(ctx, c.jobs, id)
		if err != nil && !errors.Is(err, runner.ErrNotFound) {
			return err
		} else if sent-done >= maxUnserved {
			return nil
		}
		if next.Number <= sent {
			next = c.newOrder(random, sent+1)
		}
		if err := c.send(ctx, teller, id, next); err != nil {
			return err
		}
		sent++
		c.record(history.Event{Kind: history.Sent, Workload: history.Sagas, Name: id, ID: next.ID})
		return nil
	})
	return nil
}

// send sends every third order twice: first with a start of the teller, and then as the others.
func (c *client) send(ctx context.Context, teller *runner.Job[struct{}, string], id string, o order) error {
	key := runner.WithSignalKey(o.ID)
	if c.has(noSignalKey) {
		key = nil
	}
	if o.Number%3 == 1 {
		if _, err := teller.Start(ctx, struct{}{}, runner.WithID(id), runner.WithSignal(orders, o, key)); err != nil {
			return err
		}
	}
	return orders.Send(ctx, c.jobs, id, o, key)
}

// closeTellers ends the tellers of all clients, behind the orders that they have yet to take.
func (c *client) closeTellers(ctx context.Context) error {
	filter := runner.RunFilter{Job: tellerJob, States: []runner.State{runner.StatePending, runner.StateRunning, runner.StateWaiting}}
	for {
		page, err := c.jobs.ListRuns(ctx, filter)
		if err != nil {
			return err
		}
		for _, run := range page.Runs {
			last := order{ID: "close-" + run.ID, Closes: true}
			if err := orders.Send(ctx, c.jobs, run.ID, last); err == nil {
				c.record(history.Event{Kind: history.Sent, Workload: history.Sagas, Name: run.ID, ID: last.ID})
			} else if !errors.Is(err, runner.ErrEnded) {
				return err
			}
		}
		if filter.Cursor = page.Next; page.Next == "" {
			return nil
		}
	}
}

func (b *bank) teller(ctx context.Context, _ struct{}) (string, error) {
	for i := range ordersAGeneration {
		o, err := b.nextOrder(ctx, fmt.Sprint("order-", i))
		if err != nil || o.Closes {
			return "", err
		}
		if err := b.serve(ctx, fmt.Sprint("transfer-", i), o); err != nil {
			return "", err
		}
		if err := served.Set(ctx, o.Number); err != nil {
			return "", err
		}
	}
	if b.has(dropsSignal) {
		if o, err := orders.Wait(ctx, "dropped", 0); err != nil {
			return "", err
		} else if o.Closes {
			b.record(history.Event{Kind: history.Took, ID: place(ctx, "dropped"), Value: o.ID})
			return "", nil
		}
	}
	return "", runner.Continue(ctx, struct{}{})
}

// nextOrder races the signal against a timer. One that loses must be there for the wait after.
func (b *bank) nextOrder(ctx context.Context, name string) (o order, _ error) {
	won, err := b.choose(ctx, name, orders.Case(&o), runner.After("idle", b.pace/2))
	if won == "idle" {
		o, err = orders.Wait(ctx, name+"-late", 0)
	}
	if err == nil {
		b.record(history.Event{Kind: history.Took, ID: place(ctx, name), Value: o.ID})
	}
	return o, err
}

// serve makes a transfer in a child, which it cancels if that takes too long.
func (b *bank) serve(ctx context.Context, name string, o order) error {
	call := history.Now()
	child, err := runner.StartChild(ctx, name, b.transferJob, o)
	if err != nil {
		return err
	}
	switch won, err := b.choose(ctx, name+"-race", child.Case(nil), runner.After("slow", o.Timeout)); won {
	case "":
		return err
	case "slow":
		if err := child.Cancel(ctx); err != nil {
			return err
		}
	}
	outcome := history.Event{Kind: history.Settled, Name: "transfers", ID: o.ID, Call: call}
	var failure *runner.Failure
	switch _, err := child.Result(ctx); {
	case err == nil:
		outcome.Value, outcome.Count = "succeeded", o.amount()
	case ctx.Err() == nil && errors.As(err, &failure):
		outcome.Value = failure.Code
	default:
		return err
	}
	b.record(outcome)
	return nil
}

// choose is a Select that records its choice.
func (b *bank) choose(ctx context.Context, name string, cases ...runner.Case) (string, error) {
	won, err := runner.Select(ctx, name, cases...)
	if won != "" && b.has(tossesCoin) && strings.HasSuffix(name, "-race") && rand.IntN(2) == 0 {
		won = "wait longer"
	}
	if won != "" {
		b.record(history.Event{Kind: history.Chose, ID: place(ctx, name), Value: won})
	}
	return won, err
}

// place names a step among those of all runs and generations.
func place(ctx context.Context, step string) string {
	at, _ := runner.Current(ctx)
	return fmt.Sprintf("%s~%d/%s", at.RunID, at.Generation, step)
}
