package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/jackc/pgx/v5"
)

// nobody is the user that PostgreSQL runs as in place of root, which it refuses.
const nobody = 65534

// startPostgres starts a primary. With a standby, a commit waits until both have it on disk.
func (h *host) startPostgres(ctx context.Context, standby bool) error {
	cache, err := os.UserCacheDir()
	var user *syscall.Credential
	if os.Geteuid() == 0 {
		// No other user can reach a program in root's home.
		cache, user = "/var/cache", &syscall.Credential{Uid: nobody, Gid: nobody}
		err = os.Chown(h.dir, nobody, nobody)
	}
	if err != nil {
		return err
	}
	program, err := h.install(ctx, cache, "postgresql", "postgres", "PostgreSQL")
	if err != nil {
		return err
	}
	addrs, err := freeAddrs(2)
	if err != nil {
		return err
	}
	h.addrs = []string{"postgres://bench@" + addrs[0] + "/postgres?sslmode=disable"}

	// start has a tool make a data folder, serves that at addr, and waits until the primary says that condition holds.
	start := func(data, addr, condition, tool string, args ...string) error {
		cmd := exec.CommandContext(ctx, filepath.Join(filepath.Dir(program), tool), append(args, "--pgdata="+data, "--no-sync")...)
		cmd.Dir, cmd.SysProcAttr = h.dir, &syscall.SysProcAttr{Credential: user, Pdeathsig: syscall.SIGKILL}
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w\n%s", tool, err, out)
		}
		ip, port, _ := net.SplitHostPort(addr)
		args = []string{"-D", data, "-h", ip, "-p", port, "-c", "unix_socket_directories=", "-c", "shared_buffers=256MB"}
		if standby {
			args = append(args, "-c", "synchronous_standby_names=*")
		}
		// On SIGQUIT it ends its children and frees its shared memory.
		if err := h.spawn(syscall.SIGQUIT, user, program, args...); err != nil {
			return err
		}
		return h.ready(ctx, func(ctx context.Context, url string) error {
			conn, err := pgx.Connect(ctx, url)
			if err != nil {
				return err
			}
			defer conn.Close(ctx)
			return conn.QueryRow(ctx, "SELECT WHERE "+condition).Scan()
		})
	}
	err = start("primary", addrs[0], "true", "initdb", "--username=bench", "--auth=trust", "--encoding=UTF8", "--locale=C")
	if err != nil || !standby {
		return err
	}
	return start("standby", addrs[1], "EXISTS (SELECT FROM pg_stat_replication WHERE sync_state = 'sync')",
		"pg_basebackup", "--dbname="+h.addrs[0], "--write-recovery-conf", "--checkpoint=fast")
}
