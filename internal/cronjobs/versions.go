package cronjobs

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tenure/tenure/runner"
)

// version differs between replicas whose commands do. It is too short to give a
// command away. Variables are left out, since they may well differ by machine.
func (j Job) version() string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", []string{j.Shell, j.User, j.Command, j.Stdin}))
	return fmt.Sprintf("%x", sum[:4])
}

// Differences returns the jobs whose commands differ between the nodes. Each has
// the names of the nodes, as in "a, b | c", where a and b agree.
func Differences(nodes []runner.NodeInfo) map[string]string {
	names := map[string]map[string][]string{} // by job, and then by version
	for _, node := range nodes {
		for job, version := range node.Versions {
			if names[job] == nil {
				names[job] = map[string][]string{}
			}
			names[job][version] = append(names[job][version], node.Name)
		}
	}
	differences := map[string]string{}
	for job, byVersion := range names {
		if len(byVersion) < 2 {
			continue
		}
		var groups []string
		for group := range maps.Values(byVersion) {
			groups = append(groups, strings.Join(group, ", "))
		}
		slices.Sort(groups)
		differences[job] = strings.Join(groups, " | ")
	}
	return differences
}
