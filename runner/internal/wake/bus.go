package wake

import (
	"slices"
	"sync"

	"github.com/tenure/tenure/runner/internal/store"
)

// A Bus tells the parts of this process of its own writes, sooner than a change stream could and
// also where there is none. The zero value is ready.
type Bus struct {
	mu        sync.RWMutex
	listeners []*func(store.Event)
}

// Publish calls every listener. They must not block.
func (b *Bus) Publish(e store.Event) {
	b.mu.RLock()
	defer b.mu.RUnlock()
	for _, hear := range b.listeners {
		(*hear)(e)
	}
}

// Listen adds a listener until stop is called.
func (b *Bus) Listen(hear func(store.Event)) (stop func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.listeners = append(b.listeners, &hear)
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.listeners = slices.DeleteFunc(b.listeners, func(l *func(store.Event)) bool { return l == &hear })
	}
}
