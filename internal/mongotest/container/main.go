//go:build testcontainers

// Command container starts the [mongod.Container] that is on its standard input as JSON, with
// testcontainers, and gives up if that input ends first.
//
// It is a program because "go mod tidy" follows the tests of the packages that a module imports.
// If package mongotest imported testcontainers, every user's go.sum would list all that it needs.
// The build tag spares "./..." from compiling it.
package main

import (
	"context"
	"encoding/json"
	"io"
	"log"
	"net/netip"
	"os"
	"strconv"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"
	"github.com/testcontainers/testcontainers-go"

	"github.com/tenure/tenure/internal/mongod"
)

func main() {
	log.SetFlags(0)
	var c mongod.Container
	if err := json.NewDecoder(os.Stdin).Decode(&c); err != nil {
		log.Fatal(err)
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		log.Fatal("the test has ended")
	}()
	if err := start(c); err != nil {
		log.Fatal(err)
	}
}

func start(c mongod.Container) error {
	// The reaper would remove the container when this process ends. Package mongod removes it.
	if err := os.Setenv("TESTCONTAINERS_RYUK_DISABLED", "true"); err != nil {
		return err
	}
	var exposed []string
	bindings := network.PortMap{}
	for _, number := range c.Ports {
		port := strconv.Itoa(number)
		exposed = append(exposed, port+"/tcp")
		bindings[network.MustParsePort(port+"/tcp")] = []network.PortBinding{{HostIP: netip.MustParseAddr("127.0.0.1"), HostPort: port}}
	}
	_, err := testcontainers.Run(context.Background(), c.Image,
		testcontainers.WithName(c.Name),
		testcontainers.WithEntrypoint(c.Program),
		testcontainers.WithCmd(c.Args...),
		testcontainers.WithExposedPorts(exposed...),
		testcontainers.WithConfigModifier(func(config *container.Config) { config.Env = c.Env }),
		testcontainers.WithHostConfigModifier(func(host *container.HostConfig) {
			host.PortBindings = bindings
			host.NetworkMode = container.NetworkMode(c.Network)
			host.Binds = c.Binds
		}),
	)
	return err
}
