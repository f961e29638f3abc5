// Package faultnet puts one MongoDB client behind a network that a test can
// break:
//
//	network := faultnet.New()
//	db := mongotest.DB(t, network.Options())
//	network.Drop()
//
// Faults strike all of the client's connections, heartbeats included, and whole
// wire messages at a time. What the client has sent and the network has not
// dropped reaches the server even if the client then hangs up, as with TCP.
// Commands are told apart by name only on connections without TLS or
// compression, and TLS does not work at all.
package faultnet

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

// ErrCut is the error of a dial while the network is cut.
var ErrCut = errors.New("faultnet: the network is cut")

// A Network is an [options.ContextDialer]. It starts healthy, and is safe for
// concurrent use. Its goroutines end when their connections are closed and no
// request is delayed or held.
type Network struct {
	mu     sync.Mutex
	faults faults
	healed chan struct{} // closed, and replaced, by Heal
	links  map[*link]struct{}
	traps  []*Trap // that have not been sprung
}

type faults struct {
	cut, drop                bool
	requestDelay, replyDelay time.Duration
}

// New returns a healthy network.
func New() *Network {
	return &Network{healed: make(chan struct{}), links: map[*link]struct{}{}}
}

// Options returns client options that route a client through n.
func (n *Network) Options() *options.ClientOptions { return options.Client().SetDialer(n) }

// Drop discards all traffic in silence until [Network.Heal]: connections stay
// open, and calls and dials hang.
func (n *Network) Drop() { n.change(func() { n.faults.drop = true }) }

// Cut closes every connection, and refuses new ones until [Network.Heal].
func (n *Network) Cut() {
	n.change(func() {
		n.faults.cut = true
		for l := range n.links {
			l.close()
		}
	})
}

// DelayRequests makes each request sent from now on reach the server d late.
func (n *Network) DelayRequests(d time.Duration) { n.change(func() { n.faults.requestDelay = d }) }

// DelayReplies makes each reply sent from now on reach the client d late.
func (n *Network) DelayReplies(d time.Duration) { n.change(func() { n.faults.replyDelay = d }) }

// Heal ends a drop, a cut and the delays, and delivers what was being delayed.
// It closes the connections that have lost traffic, which could only hang.
// Traps stay as they are.
func (n *Network) Heal() {
	n.change(func() {
		n.faults = faults{}
		close(n.healed)
		n.healed = make(chan struct{})
		for l := range n.links {
			if l.damaged {
				l.close()
			}
		}
	})
}

// DialContext connects to address through the network.
func (n *Network) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	for {
		faults, healed := n.current()
		if faults.cut {
			return nil, &net.OpError{Op: "dial", Net: network, Err: ErrCut}
		}
		if !faults.drop {
			break
		}
		select {
		case <-healed:
		case <-ctx.Done():
			return nil, &net.OpError{Op: "dial", Net: network, Err: ctx.Err()}
		}
	}
	server, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return n.connect(server), nil
}

func (n *Network) change(f func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	f()
}

func (n *Network) current() (faults, <-chan struct{}) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.faults, n.healed
}

// A Trap catches one command: the next that the client sends with its name.
// The name may be followed by a space and a collection, as in "update runs".
type Trap struct {
	network  *Network
	command  string
	kind     trapKind
	caught   chan struct{}
	released chan struct{}
	answered chan struct{}
	once     sync.Once
}

type trapKind int

const (
	loseReply trapKind = iota
	holdReply
	holdRequest
)

// LoseReply lets the server apply the next command of that name, then closes
// the connection in place of the reply. The driver may retry the command.
// If the connection ends before there is a reply, the trap waits for the next.
func (n *Network) LoseReply(command string) *Trap { return n.set(command, loseReply) }

// HoldReply lets the server apply the next command of that name, and keeps the
// reply back until [Trap.Release]. Never released, it is lost in silence.
func (n *Network) HoldReply(command string) *Trap { return n.set(command, holdReply) }

// HoldRequest keeps the next command of that name from the server until
// [Trap.Release], and then delivers it, even if the client has given up. The
// test must release it.
func (n *Network) HoldRequest(command string) *Trap { return n.set(command, holdRequest) }

// Caught is closed when the trap has the reply or request that it was set for.
func (t *Trap) Caught() <-chan struct{} { return t.caught }

// Answered is closed when the server has replied to the trapped command.
func (t *Trap) Answered() <-chan struct{} { return t.answered }

// Release delivers what the trap holds, or disarms it if no command has met it.
// It may be called more than once.
func (t *Trap) Release() {
	n := t.network
	n.change(func() { n.traps = slices.DeleteFunc(n.traps, func(other *Trap) bool { return other == t }) })
	t.once.Do(func() { close(t.released) })
}

func (n *Network) set(command string, kind trapKind) *Trap {
	t := &Trap{
		network: n, command: command, kind: kind,
		caught: make(chan struct{}), released: make(chan struct{}), answered: make(chan struct{}),
	}
	n.change(func() { n.traps = append(n.traps, t) })
	return t
}

// spring takes the oldest trap that is set for command, if there is one.
func (n *Network) spring(command string) (t *Trap) {
	n.change(func() {
		if i := slices.IndexFunc(n.traps, func(t *Trap) bool { return strings.HasPrefix(command+" ", t.command+" ") }); i >= 0 {
			t = n.traps[i]
			n.traps = slices.Delete(n.traps, i, i+1)
		}
	})
	return t
}
