package web

import (
	"cmp"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"

	"github.com/tenure/tenure/internal/httpapi"
)

const (
	minToken, maxToken = 16, 512

	giveToken = "set SCHEDULER_TOKEN or --token-file, for instance to the output of `openssl rand -hex 24`"
)

// check cleans the token, and returns the address to bind.
func (c *Config) check() (string, error) {
	addr := strings.TrimSpace(c.Addr)
	if !strings.Contains(addr, ":") {
		addr = ":" + addr
	}
	host, port, err := net.SplitHostPort(addr)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil {
		return "", fmt.Errorf("--listen %.80q: give a port, such as 8080, or a host and a port, such as 0.0.0.0:8080", c.Addr)
	}
	if host == "" || strings.EqualFold(host, "localhost") {
		host = "127.0.0.1" // whatever a resolver would make of the name
	}

	given := c.Token != ""
	if err := cmp.Or(clean("token", &c.Token), clean("read token", &c.ReadToken)); err != nil {
		return "", err
	}
	switch {
	case given && c.ReadToken == c.Token:
		return "", errors.New("the read token must differ from the token")
	case !given && c.ReadToken != "":
		return "", errors.New("--read-token needs a token too: " + giveToken)
	case !given && c.Control:
		return "", errors.New("--control needs a token: " + giveToken)
	case !given && c.JobAPI:
		return "", errors.New("--job-api needs a token: " + giveToken)
	case !given && c.LockAPI:
		return "", errors.New("--lock-api needs a token: " + giveToken)
	case !given && !loopback(host):
		return "", fmt.Errorf("--listen %q can be reached from other machines, and so needs a token: %s", c.Addr, giveToken)
	}
	return net.JoinHostPort(host, port), nil
}

// clean trims a token, and checks it if one was given.
func clean(what string, token *string) error {
	given := *token != ""
	*token = strings.TrimSpace(strings.TrimPrefix(*token, "\ufeff"))
	switch {
	case given && (len(*token) < minToken || len(*token) > maxToken):
		return fmt.Errorf("the %s has %d characters, and needs %d to %d: %s", what, len(*token), minToken, maxToken, giveToken)
	case strings.ContainsFunc(*token, func(r rune) bool { return r <= ' ' || r > '~' }):
		return fmt.Errorf("the %s must be one word of printable ASCII: %s", what, giveToken)
	}
	return nil
}

func loopback(host string) bool {
	ip, err := netip.ParseAddr(host)
	return err == nil && ip.IsLoopback() || strings.EqualFold(host, "localhost")
}

// sameSite keeps out the pages of other sites, which a browser on this machine would let in.
func (s *Server) sameSite(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		origin := r.Header.Get("Origin")
		switch from, err := url.Parse(origin); {
		// A site can point its own name at loopback. It does not get the token that way, so with a
		// token any name will do, such as a proxy's.
		case s.config.Token == "" && !loopback((&url.URL{Host: r.Host}).Hostname()):
			refuse(w, r, http.StatusForbidden, "forbidden",
				"without a token this server answers only as localhost; use that name, or "+giveToken)
		case origin != "" && (err != nil || !strings.EqualFold(from.Host, r.Host)):
			refuse(w, r, http.StatusForbidden, "forbidden",
				"the Origin header names another host than the Host header; a proxy must pass Host on unchanged")
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// bears reports whether a request has the token, as a bearer token or as the password of any user.
// The APIs take only the first: a browser that has logged in sends the second by itself.
func bears(r *http.Request, token string) bool {
	sent := ""
	if scheme, rest, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		sent = rest
	} else if !forAPI(r) {
		_, sent, _ = r.BasicAuth()
	}
	got, want := sha256.Sum256([]byte(strings.TrimSpace(sent))), sha256.Sum256([]byte(token)) // Hashes hide the length too.
	return token != "" && subtle.ConstantTimeCompare(got[:], want[:]) == 1
}

// visitor tells the dashboard who asks. The name is the one that was typed at the login.
func (s *Server) visitor(r *http.Request) (who string, allowed bool) {
	user, _, _ := r.BasicAuth()
	return fmt.Sprintf("%.100s", cmp.Or(user, "(no name)")), bears(r, s.config.Token)
}

// changes reports whether a request of an API could change something. A socket takes a lock.
func changes(r *http.Request) bool {
	return r.Method != http.MethodGet && r.Method != http.MethodHead || r.URL.Path == httpapi.Prefix+"locks/socket"
}

// authorized wants one of the tokens, if there is any. The dashboard refuses a reader's actions itself.
func (s *Server) authorized(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		reader := bears(r, s.config.ReadToken)
		if reader && forAPI(r) && changes(r) {
			refuse(w, r, http.StatusForbidden, "forbidden", "this token can only read")
			return
		}
		if reader || s.config.Token == "" || bears(r, s.config.Token) {
			w.Header().Del("Connection")
			next.ServeHTTP(w, r)
			return
		}
		challenge, hint := `Basic realm="Tenure"`, ", or log in with any user name and the token as the password"
		if forAPI(r) {
			challenge, hint = `Bearer realm="Tenure"`, ""
		}
		w.Header().Set("WWW-Authenticate", challenge)
		refuse(w, r, http.StatusUnauthorized, "unauthorized", `send the scheduler's token as "Authorization: Bearer TOKEN"`+hint)
	})
}

func forAPI(r *http.Request) bool { return strings.HasPrefix(r.URL.Path, httpapi.Prefix) }

func forJobAPI(r *http.Request) bool {
	return r.URL.Path == httpapi.JobPrefix || strings.HasPrefix(r.URL.Path, httpapi.JobPrefix+"/")
}

// refuse answers a program in the lock API's format, and a person in plain text.
func refuse(w http.ResponseWriter, r *http.Request, status int, code, message string) {
	if forAPI(r) {
		httpapi.Refuse(w, status, code, message)
	} else {
		http.Error(w, message, status)
	}
}
