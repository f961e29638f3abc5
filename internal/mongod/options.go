package mongod

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"regexp"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// An Option configures [Start].
type Option func(*config)

type config struct {
	logger         *slog.Logger
	port           int
	dir            string
	version        string
	standalone     bool
	auth           bool
	testCommands   bool
	stockStorage   bool
	members        int
	shards         int
	routers        int
	args           []string
	settings       bson.D
	startContainer func(context.Context, Container) error
}

// WithLogger reports slow preparations, such as an install, to logger.
func WithLogger(logger *slog.Logger) Option { return func(c *config) { c.logger = logger } }

// WithPort prefers port. If it is taken, the server listens on a free one.
func WithPort(port int) Option { return func(c *config) { c.port = port } }

// WithDir makes the server's folder inside dir, not in [os.TempDir].
func WithDir(dir string) Option { return func(c *config) { c.dir = dir } }

// WithVersion asks for a release series of MongoDB, such as "7.0".
func WithVersion(series string) Option { return func(c *config) { c.version = series } }

// Standalone starts a server that is in no replica set, and so has no change
// streams and no transactions.
func Standalone() Option { return func(c *config) { c.standalone = true } }

// WithAuth makes the server demand a login. Its URIs carry that of a root user.
func WithAuth() Option { return func(c *config) { c.auth = true } }

// WithMembers sets the size of the replica set, from 1 (the default) to 7.
func WithMembers(n int) Option { return func(c *config) { c.members = n } }

// WithShards starts a sharded cluster: a mongos, a config server and n shards,
// each a replica set of one member.
func WithShards(n int) Option { return func(c *config) { c.shards = n } }

// WithRouters sets how many mongos processes a sharded cluster has. The default is 1.
func WithRouters(n int) Option { return func(c *config) { c.routers = n } }

// WithArgs adds to the command line of every mongod.
func WithArgs(args ...string) Option { return func(c *config) { c.args = append(c.args, args...) } }

// WithStockStorage leaves the cache, the journal and the oplog at MongoDB's own
// sizes, for measuring speed. By default they are kept small.
func WithStockStorage() Option { return func(c *config) { c.stockStorage = true } }

// WithTestCommands enables failpoints in every process.
func WithTestCommands() Option { return func(c *config) { c.testCommands = true } }

// WithSettings gives the "settings" document of the replica set's
// configuration, such as {electionTimeoutMillis: 2000}.
func WithSettings(settings bson.D) Option { return func(c *config) { c.settings = settings } }

// WithContainerStarter has start create and start containers, in place of
// the docker command. It matters only when the server comes from Docker.
func WithContainerStarter(start func(context.Context, Container) error) Option {
	return func(c *config) { c.startContainer = start }
}

var seriesPattern = regexp.MustCompile(`^\d+\.\d+$`)

func newConfig(opts []Option) (*config, error) {
	c := &config{members: 1, routers: 1, dir: os.TempDir(), startContainer: dockerRun}
	for _, opt := range opts {
		opt(c)
	}
	if c.logger == nil {
		c.logger = slog.New(slog.DiscardHandler)
	}
	switch {
	case c.port < 0 || c.port > 65535:
		return nil, fmt.Errorf("port %d is not between 1 and 65535", c.port)
	case c.version != "" && !seriesPattern.MatchString(c.version):
		return nil, fmt.Errorf("version %q is not a release series such as %q", c.version, defaultSeries)
	case c.members < 1 || c.members > 7:
		return nil, fmt.Errorf("a replica set has 1 to 7 voting members, not %d", c.members)
	case c.shards < 0:
		return nil, fmt.Errorf("a cluster cannot have %d shards", c.shards)
	case c.routers < 1 || c.routers > 1 && c.shards == 0:
		return nil, fmt.Errorf("a server with %d shards cannot have %d routers", c.shards, c.routers)
	case c.standalone && (c.members > 1 || c.shards > 0):
		return nil, errors.New("a standalone server has neither members nor shards")
	case c.shards > 0 && (c.members > 1 || c.auth):
		return nil, errors.New("a sharded cluster goes with neither WithMembers nor WithAuth")
	}
	return c, nil
}
