package web_test

import (
	"context"
	"encoding/base64"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/coder/websocket"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tenure/tenure/internal/child"
	"github.com/tenure/tenure/internal/faultnet"
	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/internal/web"
	"github.com/tenure/tenure/mongolock"
	"github.com/tenure/tenure/runner"
)

func TestMain(m *testing.M) {
	child.Init()
	mongotest.Main(m)
}

const (
	token  = "0123456789abcdef"
	bearer = "Authorization: Bearer " + token
)

type server struct {
	*web.Server
	t      *testing.T
	client *http.Client
	stop   func()
}

func serve(t *testing.T, config web.Config) *server {
	t.Helper()
	config.Addr = "0"
	listening, err := web.Listen(config)
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error, 1)
	go func() { done <- listening.Serve(ctx) }()
	s := &server{Server: listening, t: t, client: &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}}
	s.stop = sync.OnceFunc(func() {
		cancel()
		if err := mongotest.Receive(t, "Serve to return", done); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(s.stop)
	return s
}

func (s *server) attach(opts ...*options.ClientOptions) web.Backend {
	s.t.Helper()
	b := web.Backend{DB: mongotest.DB(s.t, opts...), Namespace: "default"}
	var err error
	if b.Runner, err = runner.New(s.t.Context(), b.DB); err != nil {
		s.t.Fatal(err)
	}
	if b.Locks, err = mongolock.New(s.t.Context(), b.DB.Collection("locks"), mongolock.WithMeterProvider(s.MeterProvider())); err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(func() { _ = b.Locks.Close(context.Background()) })
	s.Attach(b)
	return b
}

func (s *server) get(path string, headers ...string) (int, string) {
	s.t.Helper()
	req, err := http.NewRequestWithContext(s.t.Context(), http.MethodGet, s.URL()+path, nil)
	if err != nil {
		s.t.Fatal(err)
	}
	for _, header := range headers {
		if name, value, _ := strings.Cut(header, ": "); name == "Host" {
			req.Host = value
		} else {
			req.Header.Set(name, value)
		}
	}
	res, err := s.client.Do(req)
	if err != nil {
		s.t.Fatal(err)
	}
	defer res.Body.Close()
	body, _ := io.ReadAll(res.Body)
	return res.StatusCode, string(body)
}

func (s *server) want(status int, text, path string, headers ...string) {
	s.t.Helper()
	if got, body := s.get(path, headers...); got != status || !strings.Contains(body, text) {
		s.t.Errorf("%s %.80q: got %d %.200q, want %d with %q", path, headers, got, body, status, text)
	}
}

func TestABarePortIsOnLoopback(t *testing.T) {
	for _, addr := range []string{"0", ":0", " 0 ", "localhost:0", "127.0.0.1:0"} {
		s, err := web.Listen(web.Config{Addr: addr})
		if err != nil {
			t.Fatal(err)
		}
		if !strings.HasPrefix(s.URL(), "http://127.0.0.1:") {
			t.Errorf("%q is at %s", addr, s.URL())
		}
		taken := strings.TrimPrefix(s.URL(), "http://")
		if _, err := web.Listen(web.Config{Addr: taken}); err == nil || !strings.Contains(err.Error(), taken) {
			t.Errorf("listening twice: %v", err)
		}
		s.Close()
	}
}

func TestAnUnsafeConfigurationIsRefused(t *testing.T) {
	for _, c := range []struct {
		config web.Config
		want   string
	}{
		{web.Config{Addr: "0.0.0.0:0"}, "needs a token"},
		{web.Config{Addr: "[::]:0"}, "needs a token"},
		{web.Config{Addr: "0", LockAPI: true}, "--lock-api needs a token"},
		{web.Config{Addr: "0", Token: "hunter2"}, "needs 16 to 512"},
		{web.Config{Addr: "0", Token: "\n"}, "has 0 characters"},
		{web.Config{Addr: "0", Token: "hunter2\n" + token}, "one word"},
		{web.Config{Addr: ""}, "give a port"},
		{web.Config{Addr: "65536"}, "give a port"},
		{web.Config{Addr: "localhost"}, "give a port"},
		{web.Config{Addr: "http://localhost:0"}, "give a port"},
	} {
		if _, err := web.Listen(c.config); err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%+v: got %v, want %q", c.config, err, c.want)
		}
	}
}

func TestTheTokenGuardsAllButTheHealthChecks(t *testing.T) {
	t.Parallel()
	s := serve(t, web.Config{Token: "\ufeff" + token + "\r\n", LockAPI: true})
	s.attach()
	basic := "Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte("anyone:"+token))
	for _, path := range []string{"/", "/runs", "/locks", "/assets/style.css", "/metrics", "/v1/locks", "/v1/openapi.yaml"} {
		s.want(401, "Bearer", path)
		s.want(401, "Bearer", path+"?token="+token)
		s.want(401, "Bearer", path, bearer+"0")
		s.want(200, "", path, bearer, "Host: behind.a.proxy.test")
		if strings.HasPrefix(path, "/v1/") {
			s.want(401, `"code":"unauthorized"`, path, basic)
		} else {
			s.want(200, "", path, basic)
		}
	}
	s.want(401, "", "/v1/locks/socket")
	s.want(401, "", "/healthz/../runs")
	s.want(403, `"code":"forbidden"`, "/v1/locks/socket", bearer, "Origin: https://other.test")
	s.want(200, "ok", "/healthz")
	s.want(200, "ok", "/readyz")
}

func TestOtherSitesAreKeptOutOfLoopback(t *testing.T) {
	t.Parallel()
	s := serve(t, web.Config{})
	s.attach()
	for _, host := range []string{"localhost", "LOCALHOST:9", "127.0.0.1:9", "[::1]:9"} {
		s.want(200, "Schedules", "/", "Host: "+host, "Origin: http://"+host)
	}
	for _, header := range []string{"Host: other.test", "Host: localhost.other.test:80", "Origin: http://other.test", "Origin: null", "Origin: http://127.0.0.1:9"} {
		s.want(403, "", "/", header)
	}
	s.want(404, "--lock-api", "/v1/locks")
	s.want(431, "", "/healthz", "Cookie: "+strings.Repeat("c", 40<<10))
}

func TestHealthIsIndependentOfMongoDBAndReadinessIsNot(t *testing.T) {
	t.Parallel()
	s := serve(t, web.Config{})
	s.want(200, "ok", "/healthz")
	s.want(503, "starting", "/readyz")
	s.want(503, "starting", "/")
	s.want(200, "tenure_database_up 0", "/metrics")

	network := faultnet.New()
	s.attach(network.Options())
	ready := func(want int) {
		mongotest.Eventually(t, "readiness to change", func() bool { got, _ := s.get("/readyz"); return got == want })
		s.want(200, "ok", "/healthz")
	}
	ready(200) // It does not lead.
	network.Cut()
	ready(503)
	network.Heal()
	ready(200)
	s.Drain()
	s.want(503, "shutting down", "/readyz")
	s.want(200, "Schedules", "/")
}

func TestADirectConnectionToASecondaryIsNotReady(t *testing.T) {
	t.Parallel()
	member := mongotest.Start(t).Members()[0]
	s := serve(t, web.Config{})
	backend := s.attach()
	backend.DB = mongotest.Connect(t, "mongodb://"+member.Addr()+"/shop?directConnection=true")
	s.Attach(backend)
	if _, err := member.Command(t.Context(), bson.D{{Key: "replSetStepDown", Value: 600}, {Key: "force", Value: true}}); err != nil {
		t.Fatal(err)
	}
	s.want(503, "primary cannot be reached", "/readyz")
}

func TestServeReturnsOnlyWhenSocketsHaveLeftTheQueue(t *testing.T) {
	t.Parallel()
	s := serve(t, web.Config{Token: token, LockAPI: true})
	locks := s.attach().Locks
	if _, err := locks.Acquire(t.Context(), "a"); err != nil {
		t.Fatal(err)
	}
	s.want(200, `tenure_lock_acquisitions_total{tenure_kind="exclusive",tenure_outcome="acquired"} 1`, "/metrics", bearer)
	conn, _, err := websocket.Dial(t.Context(), s.URL()+"/v1/locks/socket", &websocket.DialOptions{ //nolint:bodyclose // Dial does.
		HTTPHeader: http.Header{"Authorization": {"Bearer " + token}},
	})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.CloseNow() }()
	if err := conn.Write(t.Context(), websocket.MessageText, []byte(`{"type":"acquire","name":"a"}`)); err != nil {
		t.Fatal(err)
	}
	waiters := func() int {
		state, err := locks.Inspect(t.Context(), "a")
		if err != nil {
			t.Fatal(err)
		}
		return len(state.Waiters)
	}
	mongotest.Eventually(t, "the socket to queue", func() bool { return waiters() == 1 })
	s.stop()
	if n := waiters(); n != 0 {
		t.Errorf("%d waiters are left", n)
	}
}
