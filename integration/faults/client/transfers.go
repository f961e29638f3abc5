//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"

	"github.com/tenure/tenure/integration/faults/history"
	"github.com/tenure/tenure/runner"
)

// closedAccount refuses every credit, so that a transfer to it must be undone.
const closedAccount = "closed"

// A bank keeps accounts as entries in a ledger. It obeys an idempotency key, and knows nothing of transfers.
type bank struct {
	*client
	ledger      *mongo.Collection
	transferJob *runner.Job[order, string]
	creditJob   *runner.Job[entry, string]
	voidJob     *runner.Job[[]entry, string]
}

type entry struct {
	Key      string `bson:"-"`
	Transfer string `bson:"transfer"`
	Account  string `bson:"account"`
	Amount   int64  `bson:"amount"`
}

func (c *client) openBank(ctx context.Context) (*bank, error) {
	b := &bank{client: c, ledger: c.db.Collection("ledger", options.Collection().SetWriteConcern(writeconcern.Majority()))}
	r, retry := c.node(ctx), runner.WithRetry(persistently())
	var errs [3]error
	b.transferJob, errs[0] = runner.Define(r, history.Sagas+"-transfer", b.transfer, retry)
	b.creditJob, errs[1] = runner.Define(r, history.Sagas+"-credit", b.credit, retry)
	b.voidJob, errs[2] = runner.Define(r, history.Sagas+"-void", b.void, retry)
	return b, errors.Join(errs[:]...)
}

// transfer debits an account and credits others, all under the lock of the first. If it fails or is
// cancelled, the lock is freed by the end of the run.
func (b *bank) transfer(ctx context.Context, o order) (string, error) {
	debit := entry{runner.StepKey(ctx, "debit"), o.ID, o.From, -o.amount()}
	var credits []entry
	for i, c := range o.Credits {
		credits = append(credits, entry{runner.StepKey(ctx, fmt.Sprint("credit-", i)), o.ID, c.To, c.Amount})
	}
	key := o.From
	if b.has(splitLock) {
		key += o.ID
	}
	token, err := runner.Lock(ctx, "account", key)
	if err != nil {
		return "", err
	}
	if b.has(senderTokens) {
		token = int64(o.Number)
	}
	// Only a step that executes has the lock for sure. The code around it is also replayed after Unlock.
	lockedStep := func(name string, do func(context.Context) error) error {
		_, err := runner.Step(ctx, name, func(ctx context.Context) (struct{}, error) {
			b.witness(ctx, history.Event{Kind: history.Locked, Name: o.From, Token: token})
			return struct{}{}, do(ctx)
		}, runner.WithStepRetry(persistently()))
		return err
	}
	if err := runner.Compensate(ctx, "refund", b.voidJob, []entry{debit}); err != nil {
		return "", err
	}
	if err := lockedStep("debit", func(ctx context.Context) error { return b.post(ctx, debit) }); err != nil {
		return "", err
	}
	if err := runner.Compensate(ctx, "take-back", b.voidJob, credits); err != nil {
		return "", err
	}
	if _, err := runner.Map(ctx, "credits", b.creditJob, credits); err != nil {
		return "", err
	}
	if err := lockedStep("receipt", func(context.Context) error { return nil }); err != nil {
		return "", err
	}
	return "", runner.Unlock(ctx, "account")
}

func (b *bank) credit(ctx context.Context, e entry) (string, error) {
	if e.Account == closedAccount {
		return "", runner.Permanent(runner.WithCode(errors.New("the account is closed"), history.Declined))
	}
	return "", b.post(ctx, e)
}

// void also voids an entry that is not there, since a frozen node may yet post it.
func (b *bank) void(ctx context.Context, entries []entry) (string, error) {
	for _, e := range entries {
		if e.Amount < 0 && b.has(noRefund) {
			return "", runner.Permanent(errors.New("there are no refunds"))
		}
		if err := b.write(ctx, e.Key, bson.M{"$set": bson.M{"void": true}}); err != nil {
			return "", err
		}
	}
	return "", nil
}

func (b *bank) post(ctx context.Context, e entry) error {
	return b.write(ctx, e.Key, bson.M{"$setOnInsert": e})
}

// write outlasts its attempt, as a request to another service does.
func (b *bank) write(ctx context.Context, key string, update bson.M) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), b.ttl)
	defer cancel()
	_, err := b.ledger.UpdateByID(ctx, key, update, options.UpdateOne().SetUpsert(true))
	return err
}
