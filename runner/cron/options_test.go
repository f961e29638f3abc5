package cron_test

import (
	"testing"

	"github.com/tenure/tenure/runner/cron"
)

func TestANilOptionIsIgnored(t *testing.T) {
	if _, err := cron.Parse("@daily", nil); err != nil {
		t.Error(err)
	}
}
