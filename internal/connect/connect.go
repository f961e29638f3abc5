// Package connect opens the MongoDB database that a URI names. Its errors come
// promptly, name the cure, and never hold a password.
package connect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"

	"github.com/tenure/tenure/internal/driver"
)

// DefaultDatabase is the database of a URI that names none.
const DefaultDatabase = "tenure"

// Open connects, and waits for up to timeout until a server has answered.
// The caller must [Close] the database.
func Open(ctx context.Context, uri string, timeout time.Duration) (*mongo.Database, error) {
	t := &target{uri: uri, timeout: timeout}
	if err := t.parse(); err != nil {
		return nil, malformed(err)
	}
	waiting, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	db, err := t.open(waiting)
	if err != nil && ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return db, err
}

// A target is the deployment that a URI names.
type target struct {
	uri     string
	timeout time.Duration

	srv                    bool
	hosts, database, query string

	options *options.ClientOptions // set by dial
	// refusal is the last failure to connect. The driver's own error is a dump
	// of the topology, with the cause deep inside.
	refusal atomic.Pointer[error]
}

func (t *target) open(ctx context.Context) (*mongo.Database, error) {
	dial := t.dial
	if t.srv {
		dial = func() (*mongo.Client, error) { return t.dialSRV(ctx) }
	}
	client, err := dial()
	if err != nil {
		return nil, err
	}
	db := client.Database(t.database)
	if err = client.Ping(ctx, readpref.Primary()); err == nil {
		return db, nil
	}
	defer Close(db)

	hosts, login := strings.Join(t.options.Hosts, ","), cmp.Or(t.options.Auth, &options.Credential{})
	switch cause, refused := t.refusal.Load(), driver.LoginFailed(err) || strings.Contains(err.Error(), "auth error"); {
	case refused && strings.EqualFold(login.AuthMechanism, "MONGODB-X509"):
		return nil, fmt.Errorf("MongoDB at %s refused the login (authentication failed): give a tlsCertificateKeyFile whose subject is a user in $external", hosts)
	case refused:
		return nil, fmt.Errorf("MongoDB at %s refused the login (authentication failed): check the user, the password and authSource, which is %q",
			hosts, cmp.Or(login.AuthSource, "admin"))
	case cause != nil:
		return nil, fmt.Errorf("cannot reach MongoDB at %s within %v: %s", hosts, t.timeout, diagnose(*cause, t.options.TLSConfig != nil))
	case mongo.IsTimeout(err):
		return nil, fmt.Errorf("cannot reach MongoDB at %s within %v: no primary answered; check the address, the firewall and replicaSet, or raise --connect-timeout", hosts, t.timeout)
	}
	return nil, fmt.Errorf("cannot use MongoDB at %s: %w", hosts, err)
}

func (t *target) dial() (*mongo.Client, error) {
	t.options = options.Client().SetAppName("scheduler").ApplyURI(t.uri).SetServerMonitor(&event.ServerMonitor{
		ServerHeartbeatFailed: func(e *event.ServerHeartbeatFailedEvent) { t.refusal.Store(&e.Failure) },
	})
	client, err := mongo.Connect(t.options)
	if err != nil && strings.Contains(err.Error(), "parsing uri") { // The driver keeps the URI, and so the cause, out of these.
		err = fmt.Errorf("%w; %s", err, uriForm)
	}
	if err != nil {
		return nil, malformed(err)
	}
	return client, nil
}

func malformed(err error) error { return fmt.Errorf("the MongoDB URI is not valid: %w", err) }

// ErrNotPrimary means that the URI leads straight to a member that takes no writes.
var ErrNotPrimary = errors.New("MongoDB's member is not the primary; name the replica set in the URI, without directConnection=true")

// Writable returns nil if a server that takes writes answers. A ping would not
// do, since a direct connection sends that to a secondary too.
func Writable(ctx context.Context, db *mongo.Database) error {
	var hello struct {
		Primary bool `bson:"isWritablePrimary"`
	}
	err := db.RunCommand(ctx, bson.D{{Key: "hello", Value: 1}}).Decode(&hello)
	if err == nil && !hello.Primary {
		return ErrNotPrimary
	}
	return err
}

// Close disconnects, without waiting long for a server that is away.
func Close(db *mongo.Database) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = db.Client().Disconnect(ctx) // The server ends the sessions by itself.
}

const (
	encodeLogin = "percent-encode any of @ : / ? % in the user and the password (@ is %40)"
	uriForm     = "write mongodb://USER:PASSWORD@HOST:PORT/DATABASE?OPTIONS, and " + encodeLogin
)

func (t *target) parse() error {
	scheme, rest, _ := strings.Cut(t.uri, "://")
	if t.srv = scheme == "mongodb+srv"; scheme != "mongodb" && !t.srv {
		return errors.New("it must begin with mongodb:// or mongodb+srv://")
	}
	if strings.Count(rest, "@") > 1 {
		// The driver could take a part of the password for the host, which messages name.
		return errors.New("it has more than one @; " + encodeLogin)
	}
	rest, t.query, _ = strings.Cut(rest[strings.Index(rest, "@")+1:], "?")
	t.hosts, rest, _ = strings.Cut(rest, "/")
	if t.srv && (t.hosts == "" || strings.ContainsAny(t.hosts, ":,")) {
		return errors.New("mongodb+srv:// takes one name and no port; for hosts with ports, " + uriForm)
	}
	database, _ := url.QueryUnescape(rest) // The driver refuses what this does.
	t.database = cmp.Or(database, DefaultDatabase)
	return nil
}

// option returns the value of one of the URI's options, whose names are in any case.
func (t *target) option(name string) string {
	for _, pair := range strings.FieldsFunc(t.query, func(r rune) bool { return r == '&' || r == ';' }) {
		if key, value, _ := strings.Cut(pair, "="); strings.EqualFold(key, name) {
			return value
		}
	}
	return ""
}

// Collections returns the names of the collections in db. It reports false if
// the user may not list them.
func Collections(ctx context.Context, db *mongo.Database) (names []string, known bool, err error) {
	names, err = db.ListCollectionNames(ctx, bson.D{})
	if driver.Unauthorized(err) {
		return nil, false, nil
	}
	return names, err == nil, err
}

var (
	loginPattern  = regexp.MustCompile(`(://?[^:/\s]*:)(\S*)@`)
	optionPattern = regexp.MustCompile(`(?i)(password=|AWS_SESSION_TOKEN(?::|%3A))[^&\s"]+`)
)

// Redact hides the passwords of the URIs in text, such as a message that
// repeats a misplaced argument.
func Redact(text string) string {
	return optionPattern.ReplaceAllString(loginPattern.ReplaceAllString(text, "${1}***@"), "${1}***")
}

// Secrets returns the pieces of uri that hold a password, each with enough
// around it not to occur in other text by chance.
func Secrets(uri string) []string {
	return append(loginPattern.FindAllString(uri, -1), optionPattern.FindAllString(uri, -1)...)
}
