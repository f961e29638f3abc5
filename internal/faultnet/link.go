package faultnet

import (
	"net"
	"sync"
	"time"
)

// A link carries one connection. The client has one end of an in-memory pipe,
// which gives it working deadlines whatever the link does with its messages.
type link struct {
	network        *Network
	client, server net.Conn
	closed         chan struct{}
	once           sync.Once

	// Guarded by network.mu.
	damaged bool  // it has lost a message
	trap    *Trap // waits for the next reply
}

func (n *Network) connect(server net.Conn) net.Conn {
	outer, inner := net.Pipe()
	l := &link{network: n, client: inner, server: server, closed: make(chan struct{})}
	n.change(func() {
		n.links[l] = struct{}{}
		if n.faults.cut { // since the dial began
			l.close()
		}
	})
	go func() {
		var wg sync.WaitGroup
		wg.Go(l.carryRequests)
		wg.Go(l.carryReplies)
		wg.Wait()
		n.change(func() {
			delete(n.links, l)
			if l.trap != nil && l.trap.kind == loseReply {
				n.traps = append(n.traps, l.trap)
			}
		})
	}()
	return outer
}

func (l *link) close() {
	l.once.Do(func() {
		close(l.closed)
		_ = l.client.Close()
		_ = l.server.Close()
	})
}

func (l *link) carryRequests() {
	defer l.close()
	var late *Trap // of a request that the server may not have read yet
	for {
		request, err := readMessage(l.client)
		if err != nil {
			break
		}
		faults, healed := l.network.current()
		if l.drops() {
			continue
		}
		l.delay(faults.requestDelay, healed)
		trap := l.network.spring(commandName(request))
		if trap != nil && trap.kind == holdRequest {
			close(trap.caught)
			l.await(trap.released)
			late = trap
		}
		l.network.change(func() { l.trap = trap })
		if _, err := l.server.Write(request); err != nil {
			return
		}
	}
	// A server may abandon the command of a client that has hung up.
	if late != nil {
		l.await(late.answered)
	}
}

func (l *link) carryReplies() {
	for {
		reply, err := readMessage(l.server)
		if err != nil {
			if !l.drops() { // or else the news that the server hung up is lost too
				l.close()
			}
			return
		}
		var trap *Trap
		l.network.change(func() { trap, l.trap = l.trap, nil })
		if trap != nil {
			close(trap.answered)
			switch trap.kind {
			case loseReply:
				close(trap.caught)
				l.close()
				return
			case holdReply:
				close(trap.caught)
				l.await(trap.released)
			case holdRequest:
			}
		}
		faults, healed := l.network.current()
		l.delay(faults.replyDelay, healed)
		if !l.drops() {
			// If the client has hung up, carryRequests closes the link.
			_, _ = l.client.Write(reply)
		}
	}
}

// drops reports whether a message is lost now, and remembers if so.
func (l *link) drops() (drop bool) {
	l.network.change(func() {
		drop = l.network.faults.drop
		l.damaged = l.damaged || drop
	})
	return drop
}

func (l *link) await(event <-chan struct{}) {
	select {
	case <-event:
	case <-l.closed:
	}
}

func (l *link) delay(d time.Duration, healed <-chan struct{}) {
	if d <= 0 {
		return
	}
	select {
	case <-time.After(d):
	case <-healed:
	case <-l.closed:
	}
}
