// Package webhook posts to URLs that are secrets: no error names any part of one.
package webhook

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"
)

// Timeout is how long a receiver has to answer.
const Timeout = 10 * time.Second

// ErrRejected means that the receiver found fault with the request itself, so that a repeat is no use.
var ErrRejected = errors.New("the receiver rejected the request")

// Check refuses what [Post] could not use.
func Check(address string) error {
	if u, err := url.Parse(address); err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" {
		return errors.New("use a whole URL that begins with https:// or http://")
	}
	return nil
}

// Post sends one request, and returns nil if its answer has a status of 2xx.
func Post(ctx context.Context, address string, header http.Header, body []byte) error {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(body))
	if err != nil {
		return errors.New("the URL is not valid")
	}
	maps.Copy(req.Header, header)
	req.Header.Set("User-Agent", "tenure-scheduler")
	req.Close = true // Requests are few, and far apart.
	// A redirect would turn the request into a GET, which many receivers answer with 200.
	client := http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	res, err := client.Do(req)
	if err != nil {
		return withoutURL(err, req.URL.Hostname())
	}
	defer res.Body.Close()
	switch code := res.StatusCode; {
	case code/100 == 2:
		return nil
	case code == http.StatusBadRequest, code == http.StatusRequestEntityTooLarge, code == http.StatusUnprocessableEntity:
		return fmt.Errorf("%w with status %d", ErrRejected, code)
	default:
		return fmt.Errorf("the receiver answered with status %d", code)
	}
}

func withoutURL(err error, host string) error {
	if outer, ok := errors.AsType[*url.Error](err); ok {
		err = outer.Err
	}
	if outer, ok := errors.AsType[*net.OpError](err); ok {
		err = outer.Err
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("the receiver did not answer within %v", Timeout)
	}
	return errors.New(strings.ReplaceAll(err.Error(), host, "the receiver"))
}
