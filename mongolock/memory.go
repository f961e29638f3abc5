package mongolock

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"
)

// A Memory stands in for a lock collection in unit tests. Its clients are
// ordinary [Client] values with the same behaviour, so packages leader and
// semaphore work on them. It opens no socket, and works under
// [testing/synctest] if it is made inside the bubble.
type Memory struct{ store *memoryStore }

// NewInMemory returns a client whose locks live in this process only, and the
// Memory that holds them. Each name's tokens start at 1.
func NewInMemory(opts ...ClientOption) (*Client, *Memory) {
	m := &Memory{&memoryStore{id: uuid.NewString(), records: map[string]*record{}}}
	return m.NewClient(opts...), m
}

// NewClient returns another client of the same locks, as a second process has.
func (m *Memory) NewClient(opts ...ClientOption) *Client {
	c := newClient(m.store, nil, configureClient(opts))
	m.store.mu.Lock()
	defer m.store.mu.Unlock()
	m.store.clients = append(m.store.clients, c)
	return c
}

// Lose makes everyone who holds name lose it now, as if they had been cut off
// for longer than their TTL: their leases end with [ErrLeaseLost], and then the
// next in line are served.
func (m *Memory) Lose(name string) {
	s := m.store
	s.mu.Lock()
	claims := s.snapshot(name).claims.liveAt(time.Now())
	clients := slices.Clone(s.clients)
	s.mu.Unlock()

	lost := batch{name: name}
	for _, c := range claims[:claims.holders()] {
		lost.removals = append(lost.removals, c.id)
	}
	for _, c := range clients {
		c.mu.Lock()
		holds := slices.Collect(maps.Keys(c.holds))
		c.mu.Unlock()
		for _, h := range holds {
			// Its claim may be stored behind one whose release is under way.
			if h.name == name && claims.index(h.id) >= 0 {
				lost.removals = append(lost.removals, h.id)
				unlock := h.lock()
				h.lose(errExpired)
				unlock()
			}
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.apply(lost)
}

// SetAvailable starts or ends an outage, in which every command of every
// client fails as it does when MongoDB is unreachable.
func (m *Memory) SetAvailable(available bool) {
	m.store.mu.Lock()
	defer m.store.mu.Unlock()
	m.store.down = !available
}

// A memoryStore is the store behind a Memory.
type memoryStore struct {
	id string

	mu      sync.Mutex
	records map[string]*record
	clients []*Client
	down    bool
}

// do runs one atomic step.
func (s *memoryStore) do(ctx context.Context, step func(now time.Time)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := ctx.Err(); err != nil {
		return err
	}
	if s.down {
		return errUnavailable
	}
	step(time.Now())
	return nil
}

func (s *memoryStore) snapshot(name string) *record {
	out := &record{name: name, now: time.Now()}
	if rec := s.records[name]; rec != nil {
		out.fenceToken, out.claims = rec.fenceToken, slices.Clone(rec.claims)
	}
	return out
}

func (s *memoryStore) publish(name string, news change) {
	for _, c := range s.clients {
		c.dispatcher.hub.publish(name, news)
	}
}

func (s *memoryStore) apply(b batch) result {
	before := s.snapshot(b.name)
	res := b.apply(before)
	if res.rec.fenceToken > 0 {
		s.records[b.name] = &record{name: b.name, fenceToken: res.rec.fenceToken, claims: slices.Clone(res.rec.claims)}
	}
	if news := res.rec.changeFrom(before); len(news.removed)+len(news.added) > 0 {
		s.publish(b.name, news)
	}
	return res
}

func (s *memoryStore) identity() string { return s.id }

func (s *memoryStore) write(ctx context.Context, b batch, _ *sequence) (res result, err error) {
	err = s.do(ctx, func(time.Time) { res = s.apply(b) })
	return res, err
}

func (s *memoryStore) unblock(context.Context) error { return nil }

func (s *memoryStore) revoke(ctx context.Context, key claimKey) (found bool, err error) {
	err = s.do(ctx, func(now time.Time) {
		rec := s.records[key.Name]
		if rec == nil {
			return
		}
		if i := rec.claims.withToken(key.Token); i >= 0 && rec.claims[i].expiresAt.After(now) {
			revoked := *rec.claims[i]
			revoked.revoked, rec.claims[i], found = true, &revoked, true
			s.publish(key.Name, change{unknown: true})
		}
	})
	return found, err
}

func (s *memoryStore) read(ctx context.Context, name string) (out *record, err error) {
	err = s.do(ctx, func(time.Time) { out = s.snapshot(name) })
	return out, err
}

func (s *memoryStore) list(ctx context.Context, sel selection) (out []*record, err error) {
	err = s.do(ctx, func(now time.Time) {
		for _, name := range slices.Sorted(maps.Keys(s.records)) {
			if sel.limit > 0 && len(out) == sel.limit {
				return
			}
			if name > sel.after && strings.HasPrefix(name, sel.prefix) && len(s.records[name].claims.liveAt(now)) >= sel.minClaims {
				out = append(out, s.snapshot(name))
			}
		}
	})
	return out, err
}

func (s *memoryStore) transact(ctx context.Context, ref claimRef, _ transactionConfig, fn func(context.Context) error) error {
	rec, err := s.read(ctx, ref.name)
	if err != nil {
		return err
	}
	if _, why := rec.usable(ref); why != nil {
		return refusal{why}
	}
	return fn(ctx)
}
