package mongotest

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"

	"github.com/tenure/tenure/internal/mongod"
)

// startContainer starts c with testcontainers, through the program in the folder "container".
func startContainer(ctx context.Context, c mongod.Container) error {
	var out bytes.Buffer
	cmd := exec.CommandContext(ctx, "go", "run", "-tags", "testcontainers", "github.com/tenure/tenure/internal/mongotest/container")
	cmd.Stdout, cmd.Stderr = &out, &out
	in, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	cmd.Cancel = in.Close // Killing "go run" would leave the program running.
	if err := cmd.Start(); err != nil {
		return err
	}
	if err := errors.Join(json.NewEncoder(in).Encode(c), cmd.Wait()); err != nil {
		return fmt.Errorf("testcontainers: %w: %s", err, bytes.TrimSpace(out.Bytes()))
	}
	return nil
}
