// Package dashboard shows a runner's namespace in a browser: its schedules, jobs, runs and nodes.
//
//	mux.Handle("/admin/", login(http.StripPrefix("/admin", dashboard.New(r))))
//
// It has no login of its own. Whoever reaches it reads every run's input and result, so put it behind
// the service's. It changes nothing unless it is given [WithControl].
//
// Pages are rendered on the server, work without script and load nothing from another host. They lie
// in one folder and link to each other relatively, so a proxy can put them under any path.
package dashboard

import (
	"cmp"
	"embed"
	"log/slog"
	"net/http"
	"path"
	"strings"

	"github.com/tenure/tenure/mongolock"
	"github.com/tenure/tenure/runner"
)

const (
	policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

	// maxRendering keeps any number of open tabs from using up the connections that renew leases.
	maxRendering = 4
)

//go:embed templates assets
var files embed.FS

type dashboard struct {
	config
	runner    *runner.Runner
	rendering chan struct{}
}

type config struct {
	locks   *mongolock.Client
	title   string
	control func(*http.Request) (who string, allowed bool)
	log     *slog.Logger
}

// An Option configures [New].
type Option func(*config)

// WithLocks adds a page for the locks of a client's collection.
func WithLocks(locks *mongolock.Client) Option { return func(c *config) { c.locks = locks } }

// WithTitle puts a name, such as the service's or the namespace's, at the top of every page.
func WithTitle(title string) Option { return func(c *config) { c.title = title } }

// WithControl turns on the actions, such as cancelling a run or pausing a schedule. authorize is called
// for every page and action. It says who asks, for the log, and whether they may act or only read.
func WithControl(authorize func(*http.Request) (who string, allowed bool)) Option {
	return func(c *config) { c.control = authorize }
}

// WithLogger logs each action with who asked for it, and why a page could not be read. By default
// nothing is logged.
func WithLogger(log *slog.Logger) Option { return func(c *config) { c.log = log } }

// New returns the handler of the dashboard. Mount it under a path with [http.StripPrefix]. The runner
// need not be running: the dashboard reads the database, and neither leads nor executes anything.
func New(r *runner.Runner, opts ...Option) http.Handler {
	d := &dashboard{runner: r, rendering: make(chan struct{}, maxRendering)}
	for _, opt := range opts {
		if opt != nil {
			opt(&d.config)
		}
	}
	d.log = cmp.Or(d.log, slog.New(slog.DiscardHandler))

	// Names and ids, which may have slashes and dots, go in the query.
	mux := http.NewServeMux()
	mux.Handle("GET /{$}", page(d, "overview", "Overview", d.overview))
	mux.Handle("GET /jobs", page(d, "jobs", "Jobs", d.jobs))
	mux.Handle("GET /runs", page(d, "runs", "Runs", d.runs))
	mux.Handle("GET /run", page(d, "run", "Runs", d.run))
	if d.locks != nil {
		mux.Handle("GET /locks", page(d, "locks", "Locks", d.lockList))
	}
	mux.Handle("GET /action", page(d, "action", "", d.confirm))
	mux.Handle("POST /action", d.actionHandler())
	mux.Handle("GET /assets/{file}", http.FileServerFS(files))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", policy)
		// Under no-referrer a browser would send the dashboard's own forms with the origin "null".
		w.Header().Set("Referrer-Policy", "same-origin")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		serveRooted(mux, w, r)
	})
}

// serveRooted copes with a prefix that was stripped with or without its last slash.
func serveRooted(next http.Handler, w http.ResponseWriter, r *http.Request) {
	asked, _, _ := strings.Cut(r.RequestURI, "?")
	if r.URL.Path == "" && !strings.HasSuffix(asked, "/") {
		redirect(w, "./"+path.Base(asked)+"/") // Relative links need the folder.
		return
	}
	if !strings.HasPrefix(r.URL.Path, "/") {
		r = r.Clone(r.Context())
		r.URL.Path, r.URL.RawPath = "/"+r.URL.Path, ""
	}
	next.ServeHTTP(w, r)
}

// redirect keeps the address relative. http.Redirect would resolve it, and lose the prefix.
func redirect(w http.ResponseWriter, to string) {
	w.Header().Set("Location", to)
	w.WriteHeader(http.StatusSeeOther)
}
