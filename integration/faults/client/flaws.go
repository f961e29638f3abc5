//go:build unix

package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"net"
	"slices"
	"strings"
	"sync/atomic"

	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

// A flaw breaks a workload on purpose, to show that the checks can fail.
type flaw string

const (
	oneClaim     flaw = "one-claim"     // a crowd passes one lease around, with its token
	losesBatches flaw = "loses-batches" // the store acknowledges transactions that it has aborted

	oneTooMany flaw = "one-too-many" // every limit and rate is one higher, and a unique key is two

	noRefund     flaw = "no-refund"     // the compensation of a debit fails
	noSignalKey  flaw = "no-signal-key" // an order is repeated without its key
	dropsSignal  flaw = "drops-signal"  // a teller throws an order away when it continues
	tossesCoin   flaw = "tosses-coin"   // a teller makes its choice anew in each pass
	splitLock    flaw = "split-lock"    // transfers from one account lock different keys
	senderTokens flaw = "sender-tokens" // a transfer's number stands in for its lock's token
)

func (c *client) has(f flaw) bool { return slices.Contains(strings.Split(c.flaw, ","), string(f)) }

// A forgetfulStore turns every second commit into an abort, which the server acknowledges alike.
type forgetfulStore struct {
	options.ContextDialer
	commits atomic.Int64
}

func (s *forgetfulStore) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := s.ContextDialer.DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return forgetfulConn{conn, s}, nil
}

type forgetfulConn struct {
	net.Conn
	store *forgetfulStore
}

// Write relies on the driver writing a whole message at a time.
func (c forgetfulConn) Write(message []byte) (int, error) {
	const commit, abort = "commitTransaction", "abortTransaction"
	const body, name = 21, 26 // where an OP_MSG has its document, and that its first key
	if len(message) < name || !bytes.HasPrefix(message[name:], []byte(commit)) || c.store.commits.Add(1)%2 == 1 {
		return c.Conn.Write(message)
	}
	changed := slices.Concat(message[:name], []byte(abort), message[name+len(commit):])
	for _, length := range [][]byte{changed, changed[body:]} {
		binary.LittleEndian.PutUint32(length, binary.LittleEndian.Uint32(length)-uint32(len(commit)-len(abort)))
	}
	if _, err := c.Conn.Write(changed); err != nil {
		return 0, err
	}
	return len(message), nil
}
