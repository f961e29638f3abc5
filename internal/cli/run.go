package cli

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tenure/tenure/internal/replica"
	"github.com/tenure/tenure/internal/webhook"
)

func (a *app) runCommand() *cobra.Command {
	var config replica.Config
	var files tokenFiles
	cmd := &cobra.Command{
		Use:   "run FILE...",
		Short: "Run crontabs, as one of any number of replicas",
		Long: `Run the entries of crontab files, and of the files in folders. The replicas of a
namespace elect a leader, and each tick runs once.

SIGHUP reloads the files; if one is bad, the old jobs go on. SIGTERM or Ctrl-C
lets running commands finish for the grace time, and a second kills them.`,
		Example: `  scheduler run --dev crontab
  scheduler run --uri mongodb://127.0.0.1:27117 crontab    # joins the one above
  scheduler run --system --listen 8080 /etc/crontab /etc/cron.d`,
		Args: takes(1, -1),
		RunE: func(cmd *cobra.Command, paths []string) error {
			config.Paths = paths
			if !cmd.Flags().Changed("resign-after") && getenv("SCHEDULER_RESIGN_AFTER") == "" {
				config.ResignAfter = config.Grace
			}
			if err := a.complete(&config, files); err != nil {
				return err
			}
			return replica.Run(config)
		},
	}
	f := cmd.Flags()
	f.SortFlags = false
	a.databaseFlags(cmd)
	f.BoolVar(&config.Dev, "dev", false, "start a throw-away MongoDB on this machine")
	f.IntVar(&config.DevPort, "dev-port", 27117, "the `port` of --dev's MongoDB; 0 is any")
	rivals(cmd, "uri", "uri-file", "dev")
	a.namespaceFlag(cmd)
	f.StringVar(&config.NodeName, "node-name", "", "this replica's `name`, instead of the host's with a random suffix")
	a.crontabFlags(cmd)
	f.BoolVar(&config.Watch, "watch", false, "reload the files when they change")
	f.StringVar(&config.Notify, "notify", "", "post failures, recoveries and missed ticks to this `URL`; ps shows a flag, so prefer the variable")
	a.leaseFlags(cmd)
	f.DurationVar(&config.Grace, "grace", 25*time.Second, "how long commands may go on after SIGTERM")
	f.DurationVar(&config.ResignAfter, "resign-after", 0, "stop leader-only commands this long after SIGTERM, instead of after --grace; 0 resigns at once")
	f.DurationVar(&config.Retention, "retention", 7*24*time.Hour, "how long ended runs are kept")
	a.serverFlags(cmd, &config.Web, &files)
	fromEnvironment(cmd, "dev", "dev-port", "node-name", "watch", "notify", "grace", "resign-after", "retention")
	return cmd
}

// complete checks a replica's own flags, and adds the shared ones.
func (a *app) complete(c *replica.Config, files tokenFiles) (err error) {
	switch {
	case c.Web.LockAPI && c.Web.Addr == "":
		return usagef("--lock-api needs --listen")
	case c.DevPort < 0 || c.DevPort > 65535:
		return usagef("--dev-port must be from 0 to 65535")
	case a.ttl < time.Second || a.ttl > time.Hour:
		return usagef("--ttl is %v, and must be from 1s to 1h", a.ttl)
	case c.Retention < time.Minute:
		return usagef("--retention is %v, and must be at least 1m", c.Retention)
	}
	if c.Log, err = a.logger(); err != nil {
		return err
	}
	if c.Crontab, err = a.crontabConfig(); err != nil {
		return err
	}
	if c.Labels, err = a.labelMap(); err != nil {
		return err
	}
	if c.Notify = strings.TrimSpace(c.Notify); c.Notify != "" {
		if err := webhook.Check(c.Notify); err != nil {
			return usagef("--notify: %w", err)
		}
	}
	if a.sendmail != "" {
		if c.Sendmail, err = exec.LookPath(a.sendmail); err != nil {
			return fmt.Errorf("--sendmail: %w", err)
		}
	}
	if err := completeServer(&c.Web, files); err != nil {
		return err
	}
	if !c.Dev {
		if err := a.resolveURI(); err != nil {
			return err
		}
	}
	c.URI, c.ConnectTimeout, c.Namespace, c.LockCollection = a.uri, a.connectTimeout, a.namespace, a.lockCollection
	c.TTL, c.KillAfter = a.ttl, a.killAfter

	env, withheld := withoutSecrets(os.Environ(), a.uri, c.Web.Token, c.Web.ReadToken, c.Notify)
	for _, name := range withheld {
		c.Log.Warn("commands do not get a variable that repeats a secret of the scheduler's; if they need it, assign it in the crontab", "variable", name)
	}
	// If this process is itself some run's command, its jobs must not take that run for theirs.
	c.Env = slices.DeleteFunc(env, func(pair string) bool {
		name, _, _ := strings.Cut(pair, "=")
		return slices.Contains(commandVariables(), name)
	})
	c.Env = append(c.Env, "SCHEDULER_NAMESPACE="+c.Namespace)
	return nil
}

func completeWith(cmd *cobra.Command, flag string, values ...string) {
	_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp))
}
