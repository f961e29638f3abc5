// Package mongod runs a real, throw-away MongoDB on loopback, for development
// and for tests. Its data is deleted when it stops.
//
// MongoDB comes from the first of these that is there and starts:
//
//  1. mongod 6.0 or later on PATH;
//  2. an earlier install in the folder "tenure" of the user's cache;
//  3. the image mongo:8.0, if a local Docker engine answers;
//  4. a new install of conda-forge's build, by micromamba, mamba or conda.
//
// The variable named by [SourceEnv] forces one source.
//
// A server ends with the process that started it, even after kill -9, and a
// Ctrl-C at the terminal does not reach it.
package mongod

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

var errPortTaken = errors.New("the port is taken")

// A setupError is a failure on this machine that no other source would be spared.
type setupError struct{ error }

func (e setupError) Unwrap() error { return e.error }

// A Server is a running standalone server, replica set or sharded cluster.
type Server struct {
	config   *config
	source   Source
	password string
	folder   *folder
	guard    *guard
	all      []*Member
	members  []*Member
	routers  []*Member

	stopped  atomic.Bool
	stopOnce sync.Once
	stopErr  error
}

// Start starts a server, by default a replica set of one member on a free
// port, and returns when it takes writes. The context bounds only the start:
// the server runs until [Server.Stop].
func Start(ctx context.Context, opts ...Option) (*Server, error) {
	var s *Server
	c, err := newConfig(opts)
	if err == nil {
		s, err = firstWorking(ctx, c, func(source Source) (*Server, error) { return start(ctx, c, source) })
	}
	if err != nil {
		return nil, fmt.Errorf("start a local MongoDB: %w", err)
	}
	return s, nil
}

func start(ctx context.Context, c *config, source Source) (*Server, error) {
	if source.Image != "" && docker(ctx, "image", "inspect", source.Image) != nil {
		c.logger.Info("pulling MongoDB with Docker; this happens once", "image", source.Image)
	}
	for attempt := 1; ; attempt++ {
		s := &Server{config: c, source: source, password: rand.Text()}
		if err := s.prepare(); err != nil {
			return nil, setupError{err}
		}
		err := s.boot(ctx)
		if err == nil {
			return s, nil
		}
		_ = s.Stop()
		// Another process can take a port between its choice and its use.
		if !errors.Is(err, errPortTaken) || attempt == 3 {
			return nil, err
		}
		c.port = 0
	}
}

func (s *Server) prepare() (err error) {
	if err := s.plan(); err != nil {
		return err
	}
	if s.folder, err = newFolder(s.config.dir); err != nil {
		return err
	}
	tidy := removeFolderCommands(s.folder.path)
	if s.inDocker() {
		tidy = append(s.removeContainerCommands(), tidy...)
	}
	if s.guard, err = newGuard(tidy); err != nil {
		_ = s.folder.remove()
	}
	return err
}

// Stop kills the server and deletes its data. Calling it again does nothing.
func (s *Server) Stop() error {
	s.stopOnce.Do(func() {
		s.stopped.Store(true)
		for _, m := range s.all {
			s.stopErr = errors.Join(s.stopErr, m.Kill())
		}
		s.guard.close()
		s.stopErr = errors.Join(s.stopErr, s.folder.remove())
	})
	return s.stopErr
}

// URI returns a connection string that names no database.
func (s *Server) URI() string { return s.DatabaseURI("") }

// DatabaseURI returns a connection string that names database.
func (s *Server) DatabaseURI(database string) string {
	if s.routers != nil {
		return s.uri(s.routers, database, url.Values{})
	}
	query := url.Values{}
	if !s.config.standalone {
		query.Set("replicaSet", setName)
	}
	return s.uri(s.members, database, query)
}

// Members returns the members of a replica set, the shards of a cluster, or a
// standalone server's one process.
func (s *Server) Members() []*Member { return slices.Clone(s.members) }

// Routers returns the mongos processes of a cluster.
func (s *Server) Routers() []*Member { return slices.Clone(s.routers) }

// Processes returns the members, and a cluster's routers and config server too.
func (s *Server) Processes() []*Member { return slices.Clone(s.all) }

// Primary waits until a member takes writes, and returns it. Of two that both
// believe they are primary, it returns the one elected later.
func (s *Server) Primary(ctx context.Context) (*Member, error) {
	if s.routers != nil {
		return nil, errors.New("a sharded cluster has no one primary: use Members")
	}
	var found *Member
	err := poll(ctx, "a primary", func() (bool, error) {
		states := make([]state, len(s.members))
		var wg sync.WaitGroup
		for i, m := range s.members {
			wg.Go(func() { states[i] = m.state(ctx) })
		}
		wg.Wait()
		var latest []byte
		for i, st := range states {
			if st.Writable && bytes.Compare(st.ElectionID[:], latest) > 0 {
				found, latest = s.members[i], st.ElectionID[:]
			}
		}
		return found != nil, nil
	})
	return found, err
}

func (s *Server) uri(members []*Member, database string, query url.Values) string {
	var hosts []string
	for _, m := range members {
		hosts = append(hosts, m.Addr())
	}
	u := url.URL{Scheme: "mongodb", Host: strings.Join(hosts, ","), Path: "/" + database}
	if s.config.auth {
		u.User = url.UserPassword(rootUser, s.password)
		query.Set("authSource", "admin")
	}
	u.RawQuery = query.Encode()
	return u.String()
}

func (s *Server) inDocker() bool { return s.source.Image != "" }

func (s *Server) keyFile() string { return filepath.Join(s.folder.path, "key") }
