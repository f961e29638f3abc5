// Package mongotest gives tests a real MongoDB. It never skips: it finds or
// installs a server as package mongod does, or fails and says how to get one.
//
// A package's tests share one server, started on first use, and each test has
// a database of its own:
//
//	func TestMain(m *testing.M) { mongotest.Main(m) }
//
//	func TestSomething(t *testing.T) {
//		t.Parallel()
//		db := mongotest.DB(t)
//	}
package mongotest

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"net/url"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/connstring"
	"go.uber.org/goleak"

	"github.com/tenure/tenure/internal/mongod"
)

// URIEnv names the environment variable that gives the shared server, in place
// of a new one. That server needs enableTestCommands=1 for [FailCommand].
const URIEnv = "TENURE_TEST_MONGODB_URI"

// Patience is how long helpers wait for something that should happen at once.
// It is long because the machine may be busy.
const Patience = time.Minute

// shared is the package's server. Like TestMain, it is one for the process.
var shared struct {
	sync.Mutex
	managed bool // Main is running
	uri     string
	err     error
	server  *mongod.Server
	client  *mongo.Client
	sharded bool
}

// Main runs the tests, stops the shared server, fails if a goroutine is left,
// and exits. Call it from TestMain. A test binary that runs itself as a child
// process does the child's work before calling Main.
func Main(m *testing.M, ignore ...goleak.Option) { os.Exit(Wrap(m, ignore...).Run()) }

// A Suite is a package's tests, with the set-up and checks of [Main].
type Suite struct {
	m      *testing.M
	ignore []goleak.Option
}

// Wrap is [Main] for a TestMain that leaves exiting to someone else:
//
//	testscript.Main(mongotest.Wrap(m), commands)
func Wrap(m *testing.M, ignore ...goleak.Option) Suite { return Suite{m, ignore} }

// Run runs the tests and returns the exit code.
func (s Suite) Run() int {
	shared.managed = true
	// The tests mostly wait for ticks and leases. The command line can still override this.
	_ = flag.Set("test.parallel", strconv.Itoa(max(6, runtime.GOMAXPROCS(0))))
	code := s.m.Run()
	err := stopShared()
	if code == 0 {
		err = errors.Join(err, findLeaks(s.ignore))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "mongotest:", err)
		return 1
	}
	return code
}

// findLeaks gives goroutines longer to end than the half second of goleak.
func findLeaks(ignore []goleak.Option) error {
	for deadline := time.Now().Add(5 * time.Second); ; {
		if err := goleak.Find(ignore...); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

func startShared() error {
	if !shared.managed {
		return errors.New("call mongotest.Main from TestMain")
	}
	shared.uri = os.Getenv(URIEnv)
	var err error
	if shared.uri == "" {
		if shared.server, err = mongod.Start(context.Background(), serverOptions()...); err != nil {
			return fmt.Errorf("%w\nor set %s to a server that tests may use", err, URIEnv)
		}
		shared.uri = shared.server.URI()
	}
	if shared.client, err = mongo.Connect(options.Client().ApplyURI(shared.uri)); err != nil {
		return fmt.Errorf("%s: %w", URIEnv, err)
	}
	if shared.sharded, err = isSharded(context.Background(), shared.client); err != nil {
		return fmt.Errorf("reach the test server (%s names it, if set): %w", URIEnv, err)
	}
	return nil
}

func stopShared() (err error) {
	shared.Lock()
	defer shared.Unlock()
	if shared.client != nil {
		disconnect(shared.client)
	}
	if shared.server != nil {
		err = shared.server.Stop()
	}
	return err
}

// SharedURI starts the shared server if need be, and returns its URI. It is
// for examples, which have no t. Tests use [URI].
func SharedURI() (string, error) {
	shared.Lock()
	defer shared.Unlock()
	if shared.client == nil && shared.err == nil {
		shared.err = startShared()
	}
	return shared.uri, shared.err
}

// URI returns a connection string for a new database on the shared server,
// which is dropped when the test ends. Its appName is the database's name, so
// that [FailCommand] strikes the test's own clients and no others.
//
// On a sharded cluster, the collection "locks", its fences and the runner's
// default namespace are sharded.
func URI(t testing.TB) string {
	t.Helper()
	server, err := SharedURI()
	if err != nil {
		t.Fatal(err)
	}
	name := newDatabaseName()
	uri, err := withDatabase(server, name)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), 2*Patience)
		defer cancel()
		if err := shared.client.Database(name).Drop(ctx); err != nil {
			t.Errorf("drop %s: %v", name, err)
		}
	})
	if shared.sharded {
		if err := shard(t.Context(), shared.client.Database(name)); err != nil {
			t.Fatal(err)
		}
	}
	return uri
}

// DB connects to a new database on the shared server.
func DB(t testing.TB, opts ...*options.ClientOptions) *mongo.Database {
	t.Helper()
	return Connect(t, URI(t), opts...)
}

// Connect returns the database that uri names, on a new client that is
// disconnected when the test ends. The options override those in uri.
func Connect(t testing.TB, uri string, opts ...*options.ClientOptions) *mongo.Database {
	t.Helper()
	parsed, err := connstring.Parse(uri)
	if err != nil {
		t.Fatal(err)
	}
	if parsed.Database == "" {
		t.Fatal("the URI names no database: take it from mongotest.URI or mongotest.URIOn")
	}
	client, err := mongo.Connect(append([]*options.ClientOptions{options.Client().ApplyURI(uri)}, opts...)...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { disconnect(client) })
	return client.Database(parsed.Database)
}

// disconnect does not wait long, since the test may have cut the client off.
func disconnect(client *mongo.Client) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = client.Disconnect(ctx) // it fails only if the test has disconnected already
}

func newDatabaseName() string { return "tenure_test_" + strings.ToLower(rand.Text()[:12]) }

// withDatabase returns uri with name as its database and its appName.
func withDatabase(uri, name string) (string, error) {
	parsed, err := connstring.Parse(uri)
	if err != nil {
		return "", err
	}
	// url.Parse would refuse some lists of hosts.
	base, rawQuery, _ := strings.Cut(uri, "?")
	scheme, rest, _ := strings.Cut(base, "://")
	hosts, _, _ := strings.Cut(rest, "/")
	query, err := url.ParseQuery(rawQuery)
	if err != nil {
		return "", err
	}
	for key := range query {
		if strings.EqualFold(key, "appName") {
			query.Del(key)
		}
	}
	query.Set("appName", name)
	if parsed.Username != "" && !parsed.AuthSourceSet {
		query.Set("authSource", parsed.AuthSource) // which by default follows the database
	}
	return scheme + "://" + hosts + "/" + name + "?" + query.Encode(), nil
}
