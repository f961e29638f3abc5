package mongod

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"time"
)

// SourceEnv names the environment variable that forces one source of MongoDB:
// "path", "docker" or "conda".
const SourceEnv = "TENURE_MONGOD_SOURCE"

const (
	defaultSeries = "8.0"
	oldestMajor   = 6
)

// A Source is where MongoDB comes from. Exactly one field is set.
type Source struct {
	Path  string // of the mongod program; mongos is beside it
	Image string // for Docker
}

// String returns the path or the image.
func (s Source) String() string { return s.Path + s.Image }

// Find returns the source that [Start] would try first with the same options,
// and installs MongoDB if there is no other.
func Find(ctx context.Context, opts ...Option) (Source, error) {
	c, err := newConfig(opts)
	if err != nil {
		return Source{}, err
	}
	return firstWorking(ctx, c, func(source Source) (Source, error) { return source, nil })
}

// firstWorking gives use each source that there is, in order, until it succeeds.
func firstWorking[T any](ctx context.Context, c *config, use func(Source) (T, error)) (none T, _ error) {
	series := cmp.Or(c.version, defaultSeries)
	path := func() (Source, error) { return onPath(ctx, c) }
	cache := func() (Source, error) { return inCache(series) }
	docker := func() (Source, error) { return inDocker(ctx, series) }
	conda := func() (Source, error) { return install(ctx, series, c.logger) }

	var sources []func() (Source, error)
	switch forced := os.Getenv(SourceEnv); forced {
	case "":
		sources = append(sources, path, cache, docker, conda)
	case "path":
		sources = append(sources, path)
	case "docker":
		sources = append(sources, docker)
	case "conda":
		sources = append(sources, cache, conda)
	default:
		return none, fmt.Errorf("%s is %q: set it to path, docker or conda, or unset it", SourceEnv, forced)
	}

	var reasons error
	tried := map[Source]bool{} // An install finds what the cache has.
	for _, find := range sources {
		source, err := find()
		if err == nil && tried[source] {
			continue
		}
		if err == nil {
			tried[source] = true
			var result T
			if result, err = use(source); err == nil || errors.As(err, &setupError{}) {
				return result, err
			}
			err = fmt.Errorf("%s does not start: %w", source, err)
			if ctx.Err() == nil {
				c.logger.Warn("looking for another MongoDB", "error", err)
			}
		}
		if ctx.Err() != nil {
			return none, context.Cause(ctx)
		}
		reasons = errors.Join(reasons, fmt.Errorf("  %w", err))
	}
	return none, fmt.Errorf("found no MongoDB to run:\n%w\n"+
		"put mongod on PATH (https://www.mongodb.com/try/download/community), start Docker, "+
		"or install micromamba (https://mamba.readthedocs.io)", reasons)
}

var versionPattern = regexp.MustCompile(`db version v((\d+)\.\d+)`)

func onPath(ctx context.Context, c *config) (Source, error) {
	path, err := exec.LookPath("mongod")
	if err != nil {
		return Source{}, errors.New("mongod is not on PATH")
	}
	out, err := exec.CommandContext(ctx, path, "--version").Output()
	if err != nil {
		return Source{}, fmt.Errorf("%s --version: %w", path, err)
	}
	version := versionPattern.FindStringSubmatch(string(out))
	if version == nil {
		return Source{}, fmt.Errorf("%s --version names no version", path)
	}
	if major, _ := strconv.Atoi(version[2]); major < oldestMajor {
		return Source{}, fmt.Errorf("%s is MongoDB %s, older than %d.0", path, version[1], oldestMajor)
	}
	if c.version != "" && c.version != version[1] {
		return Source{}, fmt.Errorf("%s is MongoDB %s, not %s", path, version[1], c.version)
	}
	if c.shards > 0 {
		if _, err := exec.LookPath(beside(path, "mongos")); err != nil {
			return Source{}, fmt.Errorf("%s has no mongos beside it", path)
		}
	}
	return Source{Path: path}, nil
}

func inDocker(ctx context.Context, series string) (Source, error) {
	if _, err := exec.LookPath("docker"); err != nil {
		return Source{}, errors.New("docker is not on PATH")
	}
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	// Unlike "docker info", this fails in every release when there is a client but no engine.
	if err := docker(ctx, "version", "--format={{.Server.Version}}"); err != nil {
		return Source{}, fmt.Errorf("no Docker engine answers: %w", err)
	}
	return Source{Image: "mongo:" + series}, nil
}
