package mongod

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
)

// A Container describes one process of a server that comes from Docker.
type Container struct {
	Name    string
	Image   string
	Program string // replaces the image's entrypoint
	Args    []string
	Env     []string // each "NAME=value"
	Ports   []int    // to publish on 127.0.0.1 under the same numbers
	Network string   // the network mode, or "" for the default
	Binds   []string // volumes and files, each "source:target"
}

const (
	containerData    = "/data/db"
	containerKeyFile = "/tenure.key"
	anchorName       = "network"
)

func docker(ctx context.Context, args ...string) error {
	if out, err := exec.CommandContext(ctx, "docker", args...).CombinedOutput(); err != nil {
		return fmt.Errorf("docker %s: %w: %s", args[0], err, bytes.TrimSpace(out))
	}
	return nil
}

// dockerRun creates and starts in two steps. A "docker run" that was still
// pulling when this process died would start a container after the guard had gone.
func dockerRun(ctx context.Context, c Container) error {
	args := []string{"create", "--name", c.Name, "--entrypoint", c.Program}
	for _, port := range c.Ports {
		args = append(args, "--publish", fmt.Sprintf("127.0.0.1:%d:%[1]d", port))
	}
	for _, pair := range c.Env {
		args = append(args, "--env", pair)
	}
	if c.Network != "" {
		args = append(args, "--network", c.Network)
	}
	for _, bind := range c.Binds {
		args = append(args, "--volume", bind)
	}
	if err := docker(ctx, append(append(args, c.Image), c.Args...)...); err != nil {
		return err
	}
	return docker(ctx, "start", c.Name)
}

// containerName also names the container's data volume.
func (s *Server) containerName(member string) string {
	return filepath.Base(s.folder.path) + "-" + member
}

// removeContainerCommands remove every container and volume that s may make.
func (s *Server) removeContainerCommands() [][]string {
	var names []string
	for _, m := range s.all {
		names = append(names, s.containerName(m.name))
	}
	return [][]string{
		append([]string{"docker", "rm", "--force", "--volumes", s.containerName(anchorName)}, names...),
		append([]string{"docker", "volume", "rm", "--force"}, names...),
	}
}

func (s *Server) startContainer(ctx context.Context, c Container) error {
	c.Env = []string{glibcTunables}
	err := s.config.startContainer(ctx, c)
	if err != nil && (strings.Contains(err.Error(), "already allocated") || strings.Contains(err.Error(), "already in use")) {
		return fmt.Errorf("%w: %w", errPortTaken, err)
	}
	return err
}

// startAnchor starts a container whose network all the members share, so that
// each has the same loopback address for its peers as for clients outside. No
// member can play this part, since any may be killed. It runs an idle mongod,
// the one program that the image is sure to have.
func (s *Server) startAnchor(ctx context.Context) error {
	c := Container{
		Name: s.containerName(anchorName), Image: s.source.Image, Program: "mongod",
		Args: append([]string{"--port=" + strconv.Itoa(firstPort-1)}, frugalArgs()...),
	}
	for _, m := range s.all {
		c.Ports = append(c.Ports, m.port)
	}
	return s.startContainer(ctx, c)
}

// containerCommand starts m in a new container, on the volume of the last one.
// The command that it returns prints the log, and ends when the container does.
func (m *Member) containerCommand(ctx context.Context, args []string) (*exec.Cmd, error) {
	s := m.server
	c := Container{Name: s.containerName(m.name), Image: s.source.Image, Program: m.program}
	c.Args = append(m.placeArgs("0.0.0.0", containerData, containerKeyFile), args...)
	c.Binds = []string{c.Name + ":" + containerData}
	if m.secured {
		c.Binds = append(c.Binds, s.keyFile()+":"+containerKeyFile)
	}
	if len(s.all) > 1 {
		c.Network = "container:" + s.containerName(anchorName)
	} else {
		c.Ports = []int{m.port}
	}
	if m.process != nil {
		if err := docker(ctx, "rm", "--force", "--volumes", c.Name); err != nil {
			return nil, err
		}
	}
	if err := s.startContainer(ctx, c); err != nil {
		return nil, err
	}
	return exec.Command("docker", "logs", "--follow", c.Name), nil
}

func (m *Member) signalContainer(signal string) error {
	return docker(context.Background(), "kill", "--signal", signal, m.server.containerName(m.name))
}
