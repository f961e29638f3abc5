package httpapi

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"

	"github.com/tenure/tenure/mongolock"
)

const (
	// firstMessageTimeout is how long a new socket may go without asking for a lock.
	firstMessageTimeout = 10 * time.Second
	// maxSilence is how long a waiter may go without a heartbeat, if its TTL is longer.
	maxSilence = 30 * time.Second
	// closeTimeout is how long a client gets to answer the closing frame.
	closeTimeout = time.Second
)

type clientMessage struct {
	Type string  `json:"type"`
	ID   integer `json:"id"`
	acquireRequest
}

// A serverMessage has the id of the client's message that it answers, and that a grant counts from.
type serverMessage struct {
	Type string  `json:"type"`
	ID   integer `json:"id"`
	*grant
	*problem
}

type arrival struct {
	clientMessage
	at  time.Time
	err error
}

// A session is one socket, which is good for one lease.
type session struct {
	*lockAPI
	conn  *websocket.Conn
	inbox chan arrival // closed when the connection has ended
	last  arrival
}

var errHungUp = errors.New("the client hung up")

func (a *lockAPI) socket(w http.ResponseWriter, r *http.Request) error {
	if r.Header.Get("Upgrade") == "" {
		return invalid("this route is a WebSocket; a proxy must pass the Upgrade header on")
	}
	upgrade := &upgrading{ResponseWriter: w}
	conn, err := websocket.Accept(upgrade, r, nil)
	if err != nil {
		return upgrade.problem(err)
	}
	conn.SetReadLimit(maxBody)
	s := &session{lockAPI: a, conn: conn, inbox: make(chan arrival)}

	// Ending a read's context drops the connection, which must outlast the request's for a last word.
	reading, drop := context.WithCancel(context.WithoutCancel(r.Context()))
	var reader sync.WaitGroup
	reader.Go(func() { s.read(reading) })
	defer reader.Wait()
	defer drop()

	last := serverMessage{Type: "released"}
	if err = s.run(r); err != nil {
		last = serverMessage{Type: "error", problem: problemOf(err)}
	}
	if !errors.Is(err, errHungUp) {
		s.send(last)
	}
	defer time.AfterFunc(closeTimeout, drop).Stop()
	_ = conn.Close(websocket.StatusNormalClosure, "")
	return nil
}

// upgrading holds back the plain text with which the WebSocket library refuses a handshake.
type upgrading struct {
	http.ResponseWriter
	status int
}

func (u *upgrading) Unwrap() http.ResponseWriter { return u.ResponseWriter }

func (u *upgrading) WriteHeader(status int) {
	if u.status = status; status == http.StatusSwitchingProtocols {
		u.ResponseWriter.WriteHeader(status)
	}
}

func (*upgrading) Write(text []byte) (int, error) { return len(text), nil }

func (u *upgrading) problem(err error) error {
	switch u.status {
	case http.StatusSwitchingProtocols:
		return nil // It is too late for an answer.
	case http.StatusForbidden:
		return &problem{u.status, "forbidden", err.Error()}
	}
	return &problem{u.status, "invalid", err.Error()}
}

func (s *session) read(ctx context.Context) {
	defer close(s.inbox)
	for {
		_, data, err := s.conn.Read(ctx)
		if err != nil {
			return
		}
		in := arrival{at: time.Now()}
		in.err = decode(data, &in.clientMessage)
		select {
		case s.inbox <- in:
		case <-ctx.Done():
			return
		}
	}
}

// send leaves it to the reader to find that the connection has ended. A client may have sent a
// release before it hung up, and that must still be read.
func (s *session) send(m serverMessage) {
	ctx, cancel := context.WithTimeout(context.Background(), writeTimeout) // It then drops the connection.
	defer cancel()
	m.ID = s.last.ID
	_ = wsjson.Write(ctx, s.conn, m)
}

func (s *session) sendLease(kind string, l lease) {
	s.send(serverMessage{Type: kind, grant: new(l.grant(s.last.at))})
}

// run returns nil once the client has released.
func (s *session) run(r *http.Request) error {
	ctx := r.Context()
	if err := s.receive(ctx, time.Now().Add(firstMessageTimeout)); err != nil {
		return err
	}
	req := s.last.acquireRequest
	if s.last.Type != "acquire" {
		return invalid(`the first message must have the type "acquire"`)
	}
	ttl, opts, err := req.options(r)
	if err != nil {
		return err
	}
	var giveUp time.Time
	if req.WaitMs != nil {
		wait, err := milliseconds("waitMs", req.WaitMs, 0, 0, maxWait)
		if err != nil {
			return err
		}
		giveUp = s.last.at.Add(wait)
	}

	// The wait has a goroutine, so that this one can go on listening.
	waiting, stopWaiting := context.WithCancel(ctx)
	defer stopWaiting()
	settled, settle := context.WithCancel(context.WithoutCancel(ctx))
	var l lease
	var refused error
	go func() {
		defer settle()
		l, refused = s.take(waiting, req.Name, ttl, giveUp, opts)
	}()
	err = s.wait(settled, min(ttl, maxSilence))
	stopWaiting()
	<-settled.Done()
	switch {
	case errors.Is(err, context.Canceled) && refused == nil:
		return s.hold(ctx, l, ttl)
	case errors.Is(err, context.Canceled):
		return refused
	case refused == nil:
		// The grant came as the client left, and the client has not been told of it.
		_ = s.locks.ReleaseTicket(ctx, l.ticket)
	}
	return err
}

var errSilent = &problem{Code: "silent", Message: "no message came in time; send acquire at once, and then a heartbeat every third of the TTL and at least every 10 seconds"}

// receive puts the next message in s.last.
func (s *session) receive(ctx context.Context, deadline time.Time) error {
	timer := time.NewTimer(time.Until(deadline))
	defer timer.Stop()
	select {
	case in, open := <-s.inbox:
		if !open {
			return errHungUp
		}
		s.last = in
		return in.err
	case <-timer.C:
		return errSilent
	case <-ctx.Done():
		return ctx.Err()
	}
}

// heartbeat receives a heartbeat, and reports false if a release came in its place.
func (s *session) heartbeat(ctx context.Context, deadline time.Time) (bool, error) {
	switch err := s.receive(ctx, deadline); {
	case err != nil:
		return false, err
	case s.last.Type != "heartbeat" && s.last.Type != "release" || s.last.acquireRequest != acquireRequest{}:
		return false, invalid(`a socket is for one lease: after acquire, send only "heartbeat" and "release", with a type and an id`)
	}
	return s.last.Type == "heartbeat", nil
}

// wait answers heartbeats until ctx ends. It returns nil if the client withdraws.
func (s *session) wait(ctx context.Context, silence time.Duration) error {
	for {
		if beat, err := s.heartbeat(ctx, s.last.at.Add(silence)); !beat {
			return err
		}
		s.send(serverMessage{Type: "waiting"})
	}
}

// hold extends the lease at each heartbeat and at no other time, so a client that falls silent
// loses it without anyone having to notice.
func (s *session) hold(ctx context.Context, l lease, ttl time.Duration) error {
	s.sendLease("granted", l)
	for {
		beat, err := s.heartbeat(ctx, l.until)
		switch {
		case errors.Is(err, errSilent):
			return fmt.Errorf("%w: no heartbeat was confirmed in time", mongolock.ErrLeaseLost)
		case err != nil:
			return err
		case !beat:
			return s.locks.ReleaseTicket(ctx, l.ticket)
		}
		inTime, cancel := context.WithDeadline(ctx, l.until)
		extended, err := s.prolong(inTime, l.ticket, ttl)
		cancel()
		if errors.Is(err, mongolock.ErrLeaseLost) {
			return err
		} else if err != nil {
			continue // MongoDB is away. The old deadline stands, and the next heartbeat tries again.
		}
		l = extended
		s.sendLease("extended", l)
	}
}
