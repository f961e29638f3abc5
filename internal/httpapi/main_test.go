package httpapi

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"golang.org/x/sync/semaphore"

	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/mongolock"
)

func TestMain(m *testing.M) { mongotest.Main(m) }

// A replica is the API on a lock client of its own.
type replica struct {
	*lockAPI
	t        *testing.T
	server   *httptest.Server
	shutDown func()
}

func startReplica(t *testing.T, uri string, opts ...*options.ClientOptions) *replica {
	t.Helper()
	locks, err := mongolock.New(t.Context(), mongotest.Connect(t, uri, opts...).Collection("locks"))
	if err != nil {
		t.Fatal(err)
	}
	return startOn(t, locks, httptest.NewUnstartedServer(nil))
}

// startInMemory opens no socket, and so works on the clock of testing/synctest, which no stall of
// the machine moves.
func startInMemory(t *testing.T, locks *mongolock.Client) *replica {
	listener := &pipes{accepted: make(chan net.Conn)}
	r := startOn(t, locks, &httptest.Server{Listener: listener, Config: &http.Server{ReadHeaderTimeout: time.Minute}})
	r.server.Client().Transport = &http.Transport{DialContext: listener.dial, DisableKeepAlives: true}
	return r
}

type pipes struct {
	accepted chan net.Conn
	closing  sync.Once
}

func (p *pipes) dial(context.Context, string, string) (net.Conn, error) {
	near, far := net.Pipe()
	p.accepted <- far
	return near, nil
}

func (p *pipes) Accept() (net.Conn, error) {
	if conn, open := <-p.accepted; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (p *pipes) Close() error {
	p.closing.Do(func() { close(p.accepted) })
	return nil
}

func (*pipes) Addr() net.Addr { return &net.UnixAddr{Name: "localhost"} }

func startOn(t *testing.T, locks *mongolock.Client, server *httptest.Server) *replica {
	ctx, stop := context.WithCancel(context.Background())
	r := &replica{t: t, server: server, lockAPI: &lockAPI{locks: locks, clients: semaphore.NewWeighted(MaxClients)}}
	r.server.Config.Handler = r.handler()
	r.server.Config.BaseContext = func(net.Listener) context.Context { return ctx }
	r.server.Start()
	r.shutDown = sync.OnceFunc(func() {
		stop()
		r.server.Close()
		_ = r.clients.Acquire(context.Background(), MaxClients) // Every socket has ended.
		_ = locks.Close(context.Background())
	})
	t.Cleanup(r.shutDown)
	return r
}

// An answer has the fields of every answer and message.
type answer struct {
	Status        int
	Type          string
	ID            int64
	Code, Message string
	grant
	Holders, Waiters []claim
	page
}

func (r *replica) request(ctx context.Context, method, path, body string) (answer, error) {
	req, err := http.NewRequestWithContext(ctx, method, r.server.URL+path, strings.NewReader(body))
	if err != nil {
		return answer{}, err
	}
	res, err := r.server.Client().Do(req)
	if err != nil {
		return answer{}, err
	}
	defer res.Body.Close()
	a := answer{Status: res.StatusCode}
	data, err := io.ReadAll(res.Body)
	if err != nil || len(data) == 0 {
		return a, err
	}
	return a, json.Unmarshal(data, &a)
}

func (r *replica) call(method, path, body string) answer {
	r.t.Helper()
	a, err := r.request(r.t.Context(), method, path, body)
	if err != nil {
		r.t.Fatal(err)
	}
	return a
}

// post fails the test unless the answer has the status.
func (r *replica) post(status int, verb, format string, args ...any) answer {
	r.t.Helper()
	a := r.call(http.MethodPost, "/v1/locks/"+verb, fmt.Sprintf(format, args...))
	if a.Status != status {
		r.t.Fatalf("%s: got %+v, want status %d", verb, a, status)
	}
	return a
}

// await waits until the lock "a" has so many holders and waiters.
func (r *replica) await(holders, waiters int) answer {
	r.t.Helper()
	var a answer
	mongotest.Eventually(r.t, fmt.Sprintf("%d holders and %d waiters", holders, waiters), func() bool {
		a = r.call(http.MethodGet, "/v1/locks/inspect?name=a", "")
		return a.Status == http.StatusOK && len(a.Holders) == holders && len(a.Waiters) == waiters
	})
	return a
}

// later sends an acquire that waits.
func (r *replica) later(ctx context.Context, body string) <-chan answer {
	done := make(chan answer, 1)
	go func() {
		a, _ := r.request(ctx, http.MethodPost, "/v1/locks/acquire", body)
		done <- a
	}()
	return done
}
