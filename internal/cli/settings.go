package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/tenure/tenure/internal/connect"
	"github.com/tenure/tenure/internal/crontab"
	"github.com/tenure/tenure/internal/terminal"
	"github.com/tenure/tenure/runner/cron"
)

// settings has the flags that several commands share.
type settings struct {
	uri, uriFile              string
	connectTimeout            time.Duration
	namespace, lockCollection string
	ttl, killAfter            time.Duration
	zone                      string
	system, supercronic       bool
	labels                    []string
	sendmail                  string
	logFormat, logLevel       string
	json                      bool
}

const (
	// uriVariable is the scheduler's only while ownURIVariable is not set.
	uriVariable       = "MONGODB_URI"
	ownURIVariable    = "SCHEDULER_URI"
	notifyVariable    = "SCHEDULER_NOTIFY"
	readTokenVariable = "SCHEDULER_READ_TOKEN"
	tokenVariable     = "SCHEDULER_TOKEN"

	// The annotations of a flag: its environment variable, and the flags that stand in its place.
	variableKey = "variable"
	rivalsKey   = "rivals"
)

// commandVariables are those that commands are given. No setting has one of
// these names, so a command that calls the scheduler is not reconfigured by them.
func commandVariables() []string {
	return []string{"SCHEDULER_JOB", "SCHEDULER_TICK", "SCHEDULER_RUN_ID", "SCHEDULER_ATTEMPT", "SCHEDULER_NODE", "SCHEDULER_FENCE_TOKEN", "SCHEDULER_LOCK"}
}

// fromEnvironment gives each of the flags an environment variable.
func fromEnvironment(cmd *cobra.Command, names ...string) {
	for _, name := range names {
		variables := []string{"SCHEDULER_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))}
		flag := cmd.Flags().Lookup(name)
		if name == "uri" {
			flag.Usage += "; $" + ownURIVariable + " goes before"
			variables = append(variables, uriVariable)
		}
		flag.Usage += " [$" + variables[len(variables)-1] + "]"
		_ = cmd.Flags().SetAnnotation(name, variableKey, variables)
	}
}

// rivals marks flags of which only one may be given. One on the command line
// overrides the variables of all.
func rivals(cmd *cobra.Command, names ...string) {
	for _, name := range names {
		_ = cmd.Flags().SetAnnotation(name, rivalsKey, names)
	}
}

// readEnvironment fills in the flags that were not given. It does not make the
// values the flags' defaults, which help would print.
func readEnvironment(flags *pflag.FlagSet) (err error) {
	source := func(f *pflag.Flag) string {
		if f.Changed {
			return "--" + f.Name
		}
		variables := f.Annotations[variableKey]
		// Inside a command, MONGODB_URI may be the application's, and is no rival of the file.
		if f.Name == "uri" && getenv("SCHEDULER_URI_FILE") != "" && insideCommand() {
			return variables[0]
		}
		return variables[max(slices.IndexFunc(variables, func(name string) bool { return getenv(name) != "" }), 0)]
	}
	flags.VisitAll(func(f *pflag.Flag) {
		if f.Changed || f.Annotations[variableKey] == nil || slices.ContainsFunc(f.Annotations[rivalsKey], flags.Changed) {
			return
		}
		if value := getenv(source(f)); value != "" && f.Value.Set(value) != nil {
			err = usagef("%s is %.60q, which is not %s", source(f), value, describeType(f.Value.Type()))
		}
	})
	flags.VisitAll(func(f *pflag.Flag) {
		if d, notDuration := flags.GetDuration(f.Name); notDuration == nil && d < 0 {
			err = usagef("--%s must not be negative", f.Name)
		}
		for _, name := range f.Annotations[rivalsKey] {
			if other := flags.Lookup(name); f.Name < name && f.Value.String() != f.DefValue && other.Value.String() != other.DefValue {
				err = usagef("%s and %s cannot both be set", source(f), source(other))
			}
		}
	})
	return err
}

func getenv(name string) string { return strings.TrimSpace(os.Getenv(name)) }

// insideCommand reports whether a scheduler has started this process.
func insideCommand() bool { return getenv("SCHEDULER_JOB") != "" || getenv("SCHEDULER_LOCK") != "" }

func describeType(name string) string {
	switch name {
	case "duration":
		return "a duration such as 30s or 1h30m"
	case "stringSlice":
		return "a list with commas"
	case "bool":
		return "true or false"
	}
	return "a whole number"
}

func (s *settings) databaseFlags(cmd *cobra.Command) {
	f := cmd.Flags()
	f.StringVar(&s.uri, "uri", "", "MongoDB's `URI`; the database is the URI's, else "+connect.DefaultDatabase)
	f.StringVar(&s.uriFile, "uri-file", "", "read the URI from this `file`")
	f.DurationVar(&s.connectTimeout, "connect-timeout", 5*time.Second, "how long to wait for MongoDB at the start")
	fromEnvironment(cmd, "uri", "uri-file", "connect-timeout")
	rivals(cmd, "uri", "uri-file")
}

func (s *settings) namespaceFlag(cmd *cobra.Command) {
	cmd.Flags().StringVar(&s.namespace, "namespace", "default", "the `name` of a set of replicas and their jobs")
	fromEnvironment(cmd, "namespace")
}

func (s *settings) lockCollectionFlag(cmd *cobra.Command) {
	cmd.Flags().StringVar(&s.lockCollection, "lock-collection", "locks", "the `name` of the collection that has the locks")
	fromEnvironment(cmd, "lock-collection")
}

func (s *settings) leaseFlags(cmd *cobra.Command) {
	cmd.Flags().DurationVar(&s.ttl, "ttl", 30*time.Second, "how soon others take over if this process dies")
	cmd.Flags().DurationVar(&s.killAfter, "kill-after", 5*time.Second, "time from SIGTERM to SIGKILL for a command that must stop")
	fromEnvironment(cmd, "ttl", "kill-after")
}

func (s *settings) zoneFlag(cmd *cobra.Command) {
	cmd.Flags().StringVar(&s.zone, "tz", "", "the IANA `zone` of schedules that name none, instead of UTC")
	fromEnvironment(cmd, "tz")
}

func (s *settings) crontabFlags(cmd *cobra.Command) {
	s.zoneFlag(cmd)
	cmd.Flags().BoolVar(&s.system, "system", false, "entries have a user field, as in /etc/crontab")
	cmd.Flags().BoolVar(&s.supercronic, "supercronic", false, "read the files as supercronic does, with seconds and years")
	cmd.Flags().StringVar(&s.sendmail, "sendmail", "", "mail output to MAILTO with the program at this `path`")
	cmd.Flags().StringSliceVar(&s.labels, "label", nil, "a `KEY=VALUE` of this replica, for entries with the option on")
	fromEnvironment(cmd, "system", "supercronic", "sendmail", "label")
	rivals(cmd, "system", "supercronic")
}

func (s *settings) jsonFlag(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&s.json, "json", false, "print JSON")
}

func (s *settings) location() (*time.Location, error) {
	if s.zone == "" {
		return time.UTC, nil
	}
	loc, err := cron.LoadLocation(s.zone)
	if err != nil {
		return nil, usagef("--tz: %w", err)
	}
	return loc, nil
}

func (s *settings) crontabConfig() (crontab.Config, error) {
	loc, err := s.location()
	return crontab.Config{System: s.system, Supercronic: s.supercronic, Mail: s.sendmail != "", Location: loc}, err
}

func (s *settings) labelMap() (map[string]string, error) {
	if len(s.labels) == 0 {
		return nil, nil
	}
	labels, err := crontab.ParseLabels(strings.Join(s.labels, ","))
	if err != nil {
		return nil, usagef("--label: %w", err)
	}
	return labels, nil
}

// resolveURI makes s.uri the URI, wherever it was given.
func (s *settings) resolveURI() (err error) {
	if s.uri, err = secret(s.uri, s.uriFile, "--uri-file"); err == nil && s.uri == "" {
		if insideCommand() {
			return usagef("no MongoDB is given: the scheduler does not pass %s on to its commands; use SCHEDULER_URI_FILE, or set it again", uriVariable)
		}
		return usagef("no MongoDB is given: set --uri or %s (to try a crontab without one, use 'scheduler run --dev')", uriVariable)
	}
	if s.connectTimeout == 0 {
		return usagef("--connect-timeout must be more than 0")
	}
	return err
}

// secret returns value, or else the text of the file, if there is one.
func secret(value, file, flag string) (string, error) {
	if file == "" {
		return strings.TrimSpace(value), nil
	}
	data, err := os.ReadFile(file)
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		err = failed.Err // What was given as the path may be the secret itself.
	}
	if err != nil {
		return "", fmt.Errorf("%s: cannot read the file: %w; give the path of a file that holds the secret", flag, err)
	}
	if value = strings.TrimSpace(strings.TrimPrefix(string(data), "\ufeff")); value == "" {
		return "", fmt.Errorf("%s: %s is empty", flag, file)
	}
	return value, nil
}

func (a *app) logger() (*slog.Logger, error) {
	var level slog.Level
	if level.UnmarshalText([]byte(a.logLevel)) != nil {
		return nil, usagef("--log-level is %.60q; use debug, info, warn or error", a.logLevel)
	}
	switch a.logFormat {
	case "text":
		return terminal.NewTextLogger(a.stderr, level), nil
	case "json":
		return terminal.NewJSONLogger(a.stderr, level), nil
	}
	return nil, usagef("--log-format is %.60q; use text or json", a.logFormat)
}

// withoutSecrets returns the environment for commands, and the names of the
// variables that it lacks because they repeat the URI's password or another secret.
func withoutSecrets(environ []string, uri string, others ...string) (kept, withheld []string) {
	secrets := slices.DeleteFunc(append(connect.Secrets(uri), others...), func(s string) bool { return s == "" })
	ownURI := slices.ContainsFunc(environ, func(pair string) bool {
		value, ok := strings.CutPrefix(pair, ownURIVariable+"=")
		return ok && strings.TrimSpace(value) != ""
	})
	kept = []string{} // To package child, nil is the whole environment.
	for _, pair := range environ {
		switch name, value, _ := strings.Cut(pair, "="); {
		case name == uriVariable && ownURI:
			kept = append(kept, pair)
		case name == uriVariable, name == ownURIVariable, name == tokenVariable, name == readTokenVariable, name == notifyVariable:
		case slices.ContainsFunc(secrets, func(s string) bool { return strings.Contains(value, s) }):
			withheld = append(withheld, name)
		default:
			kept = append(kept, pair)
		}
	}
	return kept, withheld
}
