package httpapi

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"
	"golang.org/x/sync/errgroup"

	"github.com/tenure/tenure/internal/bubble"
	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/mongolock"
)

type client struct {
	t    *testing.T
	conn *websocket.Conn
	sent map[int64]time.Time
}

func (r *replica) dial() *client {
	r.t.Helper()
	conn, _, err := websocket.Dial(r.t.Context(), r.server.URL+"/v1/locks/socket", &websocket.DialOptions{HTTPClient: r.server.Client()}) //nolint:bodyclose // Dial does.
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() { _ = conn.CloseNow() })
	return &client{t: r.t, conn: conn, sent: map[int64]time.Time{}}
}

func (r *replica) queue(fields string) *client {
	c := r.dial()
	c.send(`"type":"acquire","name":"a",` + fields)
	return c
}

func (c *client) send(fields string) {
	id := int64(len(c.sent) + 1)
	c.sent[id] = time.Now()
	// A failure shows in the next read.
	_ = c.conn.Write(c.t.Context(), websocket.MessageText, fmt.Appendf(nil, `{"id":%d,%s}`, id, fields))
}

func (c *client) read() (a answer, err error) {
	ctx, cancel := context.WithTimeout(c.t.Context(), mongotest.Patience)
	defer cancel()
	err = wsjson.Read(ctx, c.conn, &a)
	return a, err
}

// expect reads a message whose type, or whose code if it is an error, is the given one.
func (c *client) expect(want string) answer {
	c.t.Helper()
	a, err := c.read()
	if err != nil || a.Type != want && a.Code != want {
		c.t.Fatalf("got %+v and %v, want %s", a, err, want)
	}
	return a
}

// until is the deadline that a client works out from a grant.
func (c *client) until(a answer) time.Time {
	return c.sent[a.ID].Add(time.Duration(a.ValidForMs) * time.Millisecond)
}

const (
	heartbeat = `"type":"heartbeat"`
	release   = `"type":"release"`
)

// serve waits for its turn, calls work, and releases.
func (c *client) serve(work func(answer) error) error {
	ctx, stop := context.WithCancel(c.t.Context())
	defer stop()
	go func() {
		for tick := time.Tick(5 * time.Second); ; {
			select {
			case <-tick:
				_ = c.conn.Write(c.t.Context(), websocket.MessageText, []byte("{"+heartbeat+"}"))
			case <-ctx.Done():
				return
			}
		}
	}()
	for {
		switch a, err := c.read(); {
		case err != nil, a.Type == "released":
			return err
		case a.Type == "error":
			return fmt.Errorf("%s: %s", a.Code, a.Message)
		case a.Type == "granted":
			if err := work(a); err != nil {
				return err
			}
			c.send(release)
		}
	}
}

func TestAHundredSocketsAreServedInOrderAndASilentOneLosesItsTurn(t *testing.T) {
	t.Parallel()
	uri := mongotest.URI(t)
	replicas := []*replica{startReplica(t, uri), startReplica(t, uri)}
	gate := replicas[0].post(200, "acquire", holdLong)

	isLast := func(owner string) bool {
		state, err := replicas[0].locks.Inspect(t.Context(), "a")
		return err == nil && len(state.Waiters) > 0 && state.Waiters[len(state.Waiters)-1].Owner == owner
	}

	var clients errgroup.Group
	var served, token atomic.Int64
	silenced := make(chan answer, 1)
	const n = 100
	for i := range n {
		c := replicas[i%2].queue(`"ttlMs":60000,"owner":"` + strconv.Itoa(i) + `"`)
		clients.Go(func() error {
			return c.serve(func(a answer) error {
				if turn, last := served.Add(1)-1, token.Swap(a.FenceToken); turn != int64(i) || last >= a.FenceToken {
					return fmt.Errorf("client %d had turn %d, with token %d after %d", i, turn, a.FenceToken, last)
				}
				return nil
			})
		})
		mongotest.Eventually(t, "the client to queue", func() bool { return isLast(strconv.Itoa(i)) })
		if i == n/2 {
			silent := replicas[0].queue(`"ttlMs":2000,"owner":"silent"`)
			go func() {
				a, _ := silent.read()
				silenced <- a
			}()
			// On a machine that stalls, it can have come and gone between two looks.
			mongotest.Eventually(t, "the silent client to queue", func() bool { return isLast("silent") || len(silenced) > 0 })
		}
	}
	if a := mongotest.Receive(t, "the silent client's answer", silenced); a.Code != "silent" {
		t.Errorf("the silent client got %+v", a)
	}
	replicas[0].await(1, n)

	replicas[1].post(204, "release", `{"ticket":%q}`, gate.Ticket)
	if err := clients.Wait(); err != nil || served.Load() != n {
		t.Errorf("%d were served: %v", served.Load(), err)
	}
	replicas[0].await(0, 0)
}

func TestHeartbeatsKeepAPlaceAndALease(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		locks, _ := mongolock.NewInMemory()
		r := startInMemory(t, locks)
		holder := r.queue(`"ttlMs":3000`)
		granted := holder.expect("granted")
		waiter := r.queue(`"ttlMs":3000`)
		for range 100 {
			time.Sleep(time.Second)
			holder.send(heartbeat)
			if a := holder.expect("extended"); a.ID != int64(len(holder.sent)) || a.FenceToken != granted.FenceToken {
				t.Fatalf("heartbeat %d got %+v", len(holder.sent), a)
			}
			waiter.send(heartbeat)
			waiter.expect("waiting")
		}
		holder.send(release)
		holder.expect("released")
		if a := waiter.expect("granted"); a.ID != int64(len(waiter.sent)) {
			t.Errorf("the grant counts from message %d of %d", a.ID, len(waiter.sent))
		}
	})
}

func TestAHolderIsSucceededOnlyAfterItsDeadline(t *testing.T) {
	for name, vanish := range map[string]func(*replica, *mongolock.Memory, *client){
		"it falls silent":       func(_ *replica, _ *mongolock.Memory, c *client) { c.expect("lease_lost") },
		"its connection breaks": func(_ *replica, _ *mongolock.Memory, c *client) { _ = c.conn.CloseNow() },
		"a proxy closes for it": func(_ *replica, _ *mongolock.Memory, c *client) { _ = c.conn.Close(websocket.StatusNormalClosure, "") },
		"its replica shuts down": func(r *replica, _ *mongolock.Memory, c *client) {
			go r.shutDown()
			c.expect("unavailable")
		},
		"its replica loses MongoDB": func(_ *replica, memory *mongolock.Memory, c *client) {
			memory.SetAvailable(false)
			defer memory.SetAvailable(true)
			c.send(heartbeat)
			c.expect("lease_lost")
		},
	} {
		t.Run(name, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				locks, memory := mongolock.NewInMemory()
				one, other := startInMemory(t, locks), startInMemory(t, memory.NewClient())
				holder := one.queue(`"ttlMs":10000`)
				until := holder.until(holder.expect("granted"))
				successor := other.later(t.Context(), waitLong)
				other.await(1, 1)
				vanish(one, memory, holder)
				mongotest.Receive(t, "the successor's grant", successor)
				if since := other.await(1, 0).Holders[0].Since; since.Sub(until) < time.Second || since.Sub(until) > 3*time.Second {
					t.Errorf("the holder was told it held until %v, and was succeeded at %v", until, since)
				}
			})
		})
	}
}

func TestAReleaseCountsThoughItsAnswersCannotBeDelivered(t *testing.T) {
	t.Parallel()
	r := startReplica(t, mongotest.URI(t))
	holder := r.queue(`"ttlMs":3600000`)
	holder.expect("granted")
	for range 5 {
		holder.send(heartbeat)
	}
	holder.send(release)
	_ = holder.conn.CloseNow()
	r.await(0, 0)
}

func TestALeaseOutlivesItsSocketOnAnotherReplica(t *testing.T) {
	t.Parallel()
	uri := mongotest.URI(t)
	one, other := startReplica(t, uri), startReplica(t, uri)
	holder := one.queue(`"ttlMs":600000`)
	granted := holder.expect("granted")
	waiter := one.queue(`"ttlMs":600000`)
	other.await(1, 1)
	one.shutDown()
	holder.expect("unavailable")
	waiter.expect("unavailable")
	other.await(1, 0)
	other.post(200, "extend", `{"ticket":%q,"ttlMs":600000}`, granted.Ticket)
	other.post(204, "release", `{"ticket":%q}`, granted.Ticket)
}

func TestWaitersCanLeaveAndClaimsCanBeRevoked(t *testing.T) {
	t.Parallel()
	r := startReplica(t, mongotest.URI(t))
	holder := r.queue(`"ttlMs":600000`)
	granted := holder.expect("granted")
	r.queue(`"waitMs":0`).expect("locked")

	polite, rude := r.queue(`"ttlMs":600000`), r.queue(`"ttlMs":600000`)
	r.await(1, 2)
	polite.send(release)
	polite.expect("released")
	_ = rude.conn.CloseNow()
	r.await(1, 0)

	if err := r.locks.Revoke(t.Context(), "a", granted.FenceToken); err != nil {
		t.Fatal(err)
	}
	holder.send(heartbeat)
	holder.expect("lease_lost")
	r.await(1, 0) // It may not have stopped yet.
	r.post(410, "release", `{"ticket":%q}`, granted.Ticket)
	r.await(0, 0)
}

func TestBadMessagesEndTheSocket(t *testing.T) {
	t.Parallel()
	r := startReplica(t, mongotest.URI(t))
	for _, fields := range []string{heartbeat, `"type":"acquire"`, `"type":"acquire","name":"a","ttl":1`, `"type":`} {
		c := r.dial()
		c.send(fields)
		c.expect("invalid")
		if _, err := c.read(); websocket.CloseStatus(err) != websocket.StatusNormalClosure {
			t.Errorf("after %s the socket ended with %v", fields, err)
		}
	}
	c := r.queue(`"value":"` + strings.Repeat("v", maxBody) + `"`)
	if a, err := c.read(); websocket.CloseStatus(err) != websocket.StatusMessageTooBig {
		t.Errorf("a large message got %+v and %v", a, err)
	}
	c = r.queue(`"ttlMs":600000`)
	c.expect("granted")
	c.send(heartbeat + `,"ttlMs":1000`)
	c.expect("invalid")
}
