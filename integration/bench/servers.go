package main

import (
	"context"
	"fmt"
	"log"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"
	"go.etcd.io/etcd/api/v3/version"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.uber.org/zap"

	"github.com/tenure/tenure/internal/mongod"
)

type serverKind string

const (
	mongo1    serverKind = "MongoDB, one member"
	mongo3    serverKind = "MongoDB, three members"
	etcd3     serverKind = "etcd"
	redis3    serverKind = "Redis"
	postgres  serverKind = "PostgreSQL"
	postgres2 serverKind = "PostgreSQL with a synchronous standby"
)

// A host runs one kind of server at a time, so that no other takes CPU or disk from it.
type host struct {
	kind     serverKind
	addrs    []string
	dir      string
	stops    []func()
	versions map[string]bool
}

// use returns the addresses of servers of that kind, and starts them if others are running.
func (h *host) use(ctx context.Context, kind serverKind) (addrs []string, err error) {
	if h.kind == kind {
		return h.addrs, nil
	}
	h.stop()
	if h.dir, err = os.MkdirTemp("", "tenure-bench-"); err != nil {
		return nil, err
	}
	h.stops = append(h.stops, func() { _ = os.RemoveAll(h.dir) })
	switch kind {
	case mongo1:
		err = h.startMongo(ctx, 1)
	case mongo3:
		err = h.startMongo(ctx, 3)
	case etcd3:
		err = h.startEtcd(ctx)
	case redis3:
		err = h.startRedis(ctx)
	case postgres, postgres2:
		err = h.startPostgres(ctx, kind == postgres2)
	}
	if err != nil {
		return nil, err
	}
	// What the start and the last servers left unwritten would slow the first fsyncs.
	syscall.Sync()
	h.kind = kind
	return h.addrs, nil
}

func (h *host) stop() {
	for _, stop := range slices.Backward(h.stops) {
		stop()
	}
	h.kind, h.addrs, h.stops = "", nil, nil
}

func (h *host) startMongo(ctx context.Context, members int) error {
	server, err := mongod.Start(ctx, mongod.WithMembers(members), mongod.WithStockStorage())
	if err != nil {
		return err
	}
	h.stops = append(h.stops, func() { _ = server.Stop() })
	h.addrs = []string{server.URI()}
	info, err := server.Members()[0].Command(ctx, bson.D{{Key: "buildInfo", Value: 1}})
	if err != nil {
		return err
	}
	h.versions["MongoDB "+info.Lookup("version").StringValue()] = true
	return nil
}

func (h *host) startEtcd(ctx context.Context) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	addrs, err := freeAddrs(6)
	if err != nil {
		return err
	}
	h.addrs = addrs[:3]
	cluster := fmt.Sprintf("m0=http://%s,m1=http://%s,m2=http://%s", addrs[3], addrs[4], addrs[5])
	for i := range 3 {
		name, client, peer := fmt.Sprint("m", i), "http://"+addrs[i], "http://"+addrs[3+i]
		if err := h.spawn(syscall.SIGKILL, nil, self, etcdMember, "--name", name, "--data-dir", name,
			"--listen-client-urls", client, "--advertise-client-urls", client, "--log-level", "error",
			"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--initial-cluster", cluster); err != nil {
			return err
		}
	}
	h.versions["etcd "+version.Version] = true
	return h.ready(ctx, func(ctx context.Context, addr string) error {
		client, err := clientv3.New(clientv3.Config{Endpoints: []string{addr}, Logger: zap.NewNop()})
		if err != nil {
			return err
		}
		defer client.Close()
		_, err = client.Put(ctx, "ready", "")
		return err
	})
}

func (h *host) startRedis(ctx context.Context) error {
	cache, err := os.UserCacheDir()
	if err != nil {
		return err
	}
	program, err := h.install(ctx, cache, "redis-server", "redis-server", "Redis")
	if err != nil {
		return err
	}
	if h.addrs, err = freeAddrs(3); err != nil {
		return err
	}
	for _, addr := range h.addrs {
		ip, port, _ := net.SplitHostPort(addr)
		if err := h.spawn(syscall.SIGKILL, nil, program, "--bind", ip, "--port", port, "--save", "",
			"--appendonly", "yes", "--appendfsync", "always", "--appenddirname", port); err != nil {
			return err
		}
	}
	return h.ready(ctx, func(ctx context.Context, addr string) error {
		client := redis.NewClient(&redis.Options{Addr: addr})
		defer client.Close()
		return client.Ping(ctx).Err()
	})
}

// spawn starts a server, which gets the signal when the host stops or this process dies.
func (h *host) spawn(end syscall.Signal, user *syscall.Credential, program string, args ...string) error {
	out, err := os.OpenFile(filepath.Join(h.dir, "log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer out.Close()
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = h.dir, out, out
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: user, Pdeathsig: end, Setpgid: true}
	if err := cmd.Start(); err != nil {
		return err
	}
	h.stops = append(h.stops, func() {
		_ = cmd.Process.Signal(end)
		_ = cmd.Wait()
	})
	return nil
}

// ready waits until probe succeeds on every address.
func (h *host) ready(ctx context.Context, probe func(ctx context.Context, addr string) error) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	for _, addr := range h.addrs {
		var last error
		if err := await(ctx, func() (bool, error) { last = probe(ctx, addr); return last == nil, nil }); err != nil {
			out, _ := os.ReadFile(filepath.Join(h.dir, "log"))
			return fmt.Errorf("%s does not answer: %w\n%s", addr, last, out)
		}
	}
	return nil
}

// install returns the path of a program from a conda-forge package, which it
// installs under cache if need be, and notes its version.
func (h *host) install(ctx context.Context, cache, pkg, program, title string) (string, error) {
	prefix := filepath.Join(cache, "tenure", pkg)
	complete := filepath.Join(prefix, ".complete")
	if _, err := os.Stat(complete); err != nil {
		installers := []string{"micromamba", "mamba", "conda"}
		i := slices.IndexFunc(installers, func(name string) bool { _, err := exec.LookPath(name); return err == nil })
		if i < 0 {
			return "", fmt.Errorf("to install %s, put one of %s on PATH", title, strings.Join(installers, ", "))
		}
		log.Printf("installing %s from conda-forge into %s; this happens once", title, prefix)
		if err := os.RemoveAll(prefix); err != nil {
			return "", err
		}
		out, err := exec.CommandContext(ctx, installers[i], "create", "--yes", "--quiet", "--prefix", prefix,
			"--override-channels", "--channel", "conda-forge", pkg).CombinedOutput()
		if err != nil {
			return "", fmt.Errorf("install %s: %w\n%s", title, err, out)
		}
		if err := os.WriteFile(complete, nil, 0o644); err != nil {
			return "", err
		}
	}
	path := filepath.Join(prefix, "bin", program)
	out, err := exec.CommandContext(ctx, path, "--version").Output()
	if err != nil {
		return "", fmt.Errorf("%s --version: %w", path, err)
	}
	h.versions[title+" "+regexp.MustCompile(`\d+(\.\d+)+`).FindString(string(out))] = true
	return path, nil
}

func freeAddrs(n int) ([]string, error) {
	var addrs []string
	for range n {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer l.Close() // held until all are chosen, so that they differ
		addrs = append(addrs, l.Addr().String())
	}
	return addrs, nil
}
