package service_test

import (
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/tenure/tenure/examples/payments/service"
)

func TestDashboardIsBehindThePassword(t *testing.T) {
	t.Parallel()
	w := serving(t, service.Config{AdminPassword: "secret"})
	id := w.pay("k", order(100, "bob")).id()
	get := func(password string) response {
		req, resp := httptest.NewRequest(http.MethodGet, "/admin/run?id="+url.QueryEscape(id), nil), response{httptest.NewRecorder()}
		req.SetBasicAuth("ada", password)
		w.service.Handler().ServeHTTP(resp, req)
		return resp
	}
	w.wantStatus(get("guess"), http.StatusUnauthorized)
	page := get("secret")
	w.wantStatus(page, http.StatusOK)
	if !strings.Contains(page.Body.String(), "Timeline") {
		t.Errorf("the payment's page has no timeline:\n%s", page.Body)
	}
}
