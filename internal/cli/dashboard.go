package cli

import (
	"github.com/spf13/cobra"

	"github.com/tenure/tenure/internal/replica"
	"github.com/tenure/tenure/internal/web"
)

// tokenFiles are the paths that stand in for the server's tokens.
type tokenFiles struct{ full, read string }

// serverFlags adds the flags of what --listen serves, and of the log.
func (a *app) serverFlags(cmd *cobra.Command, config *web.Config, files *tokenFiles) {
	f := cmd.Flags()
	f.StringVar(&config.Addr, "listen", "", "serve the dashboard, health and metrics on this port or `address`")
	f.StringVar(&config.Token, "token", "", "the `secret` that guards --listen; ps shows a flag, so prefer the variable")
	f.StringVar(&files.full, "token-file", "", "read the token from this `file`")
	rivals(cmd, "token", "token-file")
	f.StringVar(&config.ReadToken, "read-token", "", "a second `secret`, which can only read; ps shows a flag, so prefer the variable")
	f.StringVar(&files.read, "read-token-file", "", "read that token from this `file`")
	rivals(cmd, "read-token", "read-token-file")
	f.BoolVar(&config.Control, "control", false, "turn on the dashboard's actions")
	f.BoolVar(&config.LockAPI, "lock-api", false, "serve the lock API too")
	f.BoolVar(&config.JobAPI, "job-api", false, "serve the job API too")
	a.lockCollectionFlag(cmd)
	f.StringVar(&a.logFormat, "log-format", "text", "the log's `format`: text or json")
	f.StringVar(&a.logLevel, "log-level", "info", "the least `level` to log: debug, info, warn or error")
	fromEnvironment(cmd, "listen", "token", "token-file", "read-token", "read-token-file", "control", "lock-api", "job-api", "log-format", "log-level")
	completeWith(cmd, "log-format", "text", "json")
	completeWith(cmd, "log-level", "debug", "info", "warn", "error")
}

// completeServer checks those flags, and reads the tokens.
func completeServer(config *web.Config, files tokenFiles) (err error) {
	switch unserved := config.Addr == ""; {
	case unserved && config.Control:
		return usagef("--control needs --listen")
	case unserved && config.JobAPI:
		return usagef("--job-api needs --listen")
	}
	if config.Token, err = secret(config.Token, files.full, "--token-file"); err != nil {
		return err
	}
	config.ReadToken, err = secret(config.ReadToken, files.read, "--read-token-file")
	return err
}

func (a *app) dashboardCommand() *cobra.Command {
	var config replica.Config
	var files tokenFiles
	cmd := &cobra.Command{
		Use:   "dashboard --listen ADDR",
		Short: "Serve the dashboard, health checks and metrics, and execute nothing",
		Long: `Serve what "run --listen" serves, for a namespace whose jobs run elsewhere, such as
in a Go service. This process never leads and never executes a job.`,
		Example: `  scheduler dashboard --listen 8080 --namespace payments
  scheduler dashboard --listen 8080 --token-file token --control --job-api`,
		Args: takes(0, 0),
		RunE: func(*cobra.Command, []string) (err error) {
			if config.Web.Addr == "" {
				return usagef("--listen is missing; give a port, such as 8080")
			}
			if config.Log, err = a.logger(); err != nil {
				return err
			}
			if err := completeServer(&config.Web, files); err != nil {
				return err
			}
			if err := a.resolveURI(); err != nil {
				return err
			}
			config.URI, config.ConnectTimeout, config.Namespace, config.LockCollection = a.uri, a.connectTimeout, a.namespace, a.lockCollection
			return replica.Dashboard(config)
		},
	}
	cmd.Flags().SortFlags = false
	a.databaseFlags(cmd)
	a.namespaceFlag(cmd)
	a.serverFlags(cmd, &config.Web, &files)
	return cmd
}
