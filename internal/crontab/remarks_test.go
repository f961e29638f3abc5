package crontab_test

import "testing"

func TestOptionsWithoutEqualsSignsAreRefused(t *testing.T) {
	for options, want := range map[string]string{
		"retries 3":                 "write retries=VALUE",
		"retries 3 timeout 1h":      "write retries=VALUE",
		"retries 3, timeout 1h":     "write retries=VALUE",
		"retries 3 times":           "write retries=VALUE",
		"name backup retries 3":     "write name=VALUE",
		"name load after extract":   "write name=VALUE",
		"overlap allow please":      "write overlap=VALUE",
		"timeout:1h retries:3":      `the nearest is "timeout"`,
		"--retries 3 --timeout 1h":  `the nearest is "retries"`,
		"retry 3":                   `the nearest is "retries"`,
		"max-retries 3":             `the nearest is "retries"`,
		"timezone Europe/Berlin":    `the nearest is "tz"`,
		"nightly, pause-on-failure": `"nightly," is no option`,
	} {
		wantProblems(t, refuse(t, user, "# scheduler: "+options+"\n@daily a"), want)
	}
}

func TestARemarkThatBeginsWithAnOptionIsToldHowToSetIt(t *testing.T) {
	for remark, want := range map[string]string{
		"notify on failure":          "to set notify, write notify=VALUE",
		"Lock the db first":          "to set lock, write lock=VALUE",
		"after the backup has ended": "to set after, write after=VALUE",
		"runs on weekdays only":      "options are written as timeout=1h",
		"startup script":             "options are written as timeout=1h",
		"on every node":              "to set on, write on=VALUE",
		"takes about 1h":             "options are written as timeout=1h",
	} {
		wantProblems(t, parse(t, user, "# scheduler: "+remark+"\n@daily a").Warnings, want)
	}
}

// The first release ran crontabs with these comments, so they are no errors.
func TestOptionsWithoutEqualsSignsAfterAWrongPrefixDrawAWarning(t *testing.T) {
	for comment, want := range map[string]string{
		"# scheduler retries 3":         "# scheduler: retries=VALUE",
		"# Scheduler: retries 3":        "# scheduler: retries=VALUE",
		"# scheduler : timeout: 1h":     "# scheduler: timeout=VALUE",
		"# Scheduler: retries = 3":      "# scheduler: retries=VALUE",
		"# SCHEDULER: after extract":    "# scheduler: after=VALUE",
		"# Scheduler: pause-on-failure": "# scheduler: pause-on-failure=VALUE",
		"# tenure: overlap allow":       "# scheduler: overlap=VALUE",
		"# schedular: retries 3":        "# scheduler: retries=VALUE",
	} {
		table := parse(t, user, comment+"\n@daily a")
		wantProblems(t, table.Warnings, want)
		equal(t, table.Entries[0].Options.Retries, 0)
	}
	for _, comment := range []string{"# Schedule after midnight", "# Scheduler jobs", "# scheduler", "# It retries 3 times"} {
		wantProblems(t, parse(t, user, comment+"\n@daily a").Warnings)
	}
}
