//go:build browser

package web_test

import (
	"os/exec"
	"strings"
	"testing"
)

// Like the browser's test, this needs a program that "go test" does not assume.
func TestThePythonExample(t *testing.T) {
	t.Parallel()
	script := exec.CommandContext(t.Context(), "python3", "../../examples/order.py", serveJobs(t).URL())
	script.Env = append(script.Environ(), "SCHEDULER_TOKEN="+token, "no_proxy=127.0.0.1")
	if out, err := script.CombinedOutput(); err != nil || strings.TrimSpace(string(out)) != `"tea for ada"` {
		t.Errorf("got %q, %v", out, err)
	}
}
