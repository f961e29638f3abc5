// Package httpapi offers locks and jobs to programs in any language, over HTTP and WebSocket.
// openapi.yaml describes both APIs. Authentication is the caller's business.
package httpapi

import (
	_ "embed"
	"io"
	"net/http"
	"net/url"
	"time"
)

const (
	// Prefix begins the path of every route.
	Prefix = "/v1/"

	// MaxClients is how many acquire requests and sockets a replica has open at most.
	MaxClients = 2048

	// writeTimeout is how long a client gets to take an answer.
	writeTimeout = 10 * time.Second
)

//go:embed openapi.yaml
var openAPI string

// A route writes its answer, or returns an error having written nothing.
type route func(w http.ResponseWriter, r *http.Request) error

func handlerOf(routes map[string]route) http.Handler {
	mux := http.NewServeMux()
	for pattern, serve := range routes {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			if err := serve(w, r); err != nil {
				p := problemOf(err)
				reply(w, p.status, p)
			}
		})
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		Refuse(w, http.StatusNotFound, "not_found", "no route has this method and path; GET /v1/openapi.yaml lists them")
	})
	return mux
}

// readQuery refuses what URL.Query would drop in silence.
func readQuery(r *http.Request) (url.Values, error) {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return nil, invalid("%v; percent-encode the values in the query", err)
	}
	return query, nil
}

func describe(w http.ResponseWriter, _ *http.Request) error {
	w.Header().Set("Content-Type", "application/yaml")
	_, _ = io.WriteString(w, openAPI)
	return nil
}
