package manual

import (
	"log/slog"
	"net/http"

	"github.com/tenure/tenure/mongolock"
	"github.com/tenure/tenure/runner"
	"github.com/tenure/tenure/runner/dashboard"
)

type User struct {
	Name       string
	IsOperator bool
}

var (
	r      *runner.Runner
	locks  *mongolock.Client
	log    *slog.Logger
	mux    *http.ServeMux
	userOf func(*http.Request) User
	login  func(http.Handler) http.Handler
)
