package service

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"

	"github.com/tenure/tenure/runner/dashboard"
)

// admin is the dashboard, behind a password. A real service puts its own login here.
func (s *Service) admin() http.Handler {
	pages := http.StripPrefix("/admin", dashboard.New(s.runner,
		dashboard.WithTitle(Namespace), dashboard.WithLocks(s.locks), dashboard.WithLogger(s.cfg.Logger),
		dashboard.WithControl(func(r *http.Request) (string, bool) {
			user, _, _ := r.BasicAuth()
			return user, true
		})))
	want := sha256.Sum256([]byte(s.cfg.AdminPassword))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, password, _ := r.BasicAuth()
		if got := sha256.Sum256([]byte(password)); subtle.ConstantTimeCompare(got[:], want[:]) != 1 {
			w.Header().Set("WWW-Authenticate", `Basic realm="payments"`)
			http.Error(w, "log in with your name and the administrators' password", http.StatusUnauthorized)
			return
		}
		pages.ServeHTTP(w, r)
	})
}
