package web_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/internal/web"
	"github.com/tenure/tenure/runner"
)

const readToken = "fedcba9876543210"

func (s *server) post(status int, text, path, body, secret string) {
	s.t.Helper()
	req, err := http.NewRequestWithContext(s.t.Context(), http.MethodPost, s.URL()+path, strings.NewReader(body))
	if err != nil {
		s.t.Fatal(err)
	}
	req.Header.Set("Authorization", "Bearer "+secret)
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	res, err := s.client.Do(req)
	if err != nil {
		s.t.Fatal(err)
	}
	defer res.Body.Close()
	if got, _ := io.ReadAll(res.Body); res.StatusCode != status || !strings.Contains(string(got), text) {
		s.t.Errorf("%s %.100s: got %d %.300q, want %d with %q", path, body, res.StatusCode, got, status, text)
	}
}

// serveJobs has a node with the jobs "order", which waits for a signal, and "sum", which takes updates.
func serveJobs(t *testing.T) *server {
	s := serve(t, web.Config{Token: token, ReadToken: readToken, JobAPI: true, Control: true})
	r := s.attach().Runner
	_, badOrder := runner.Define(r, "order", func(ctx context.Context, in struct{ Item string }) (string, error) {
		approval, err := runner.Signal[struct{ By string }]("approval").Wait(ctx, "approval", 0)
		return in.Item + " for " + approval.By, err
	})
	_, badSum := runner.Define(r, "sum", func(ctx context.Context, sum int) (int, error) {
		if err := runner.Query[int]("sum").Set(ctx, sum); err != nil {
			return 0, err
		}
		return runner.Update[int, int]("add").Handle(ctx, "add", func(_ context.Context, n int) (int, error) {
			if n < 0 {
				return 0, errors.New("it is negative")
			}
			return sum + n, nil
		})
	})
	if err := errors.Join(badOrder, badSum); err != nil {
		t.Fatal(err)
	}
	var running sync.WaitGroup
	running.Go(func() { _ = r.Run(t.Context()) })
	t.Cleanup(running.Wait)
	mongotest.Eventually(t, "the node's notice", func() bool {
		jobs, err := r.ListJobs(t.Context())
		return err == nil && len(jobs) == 2
	})
	return s
}

func TestTheJobAPI(t *testing.T) {
	t.Parallel()
	s := serveJobs(t)
	post := func(status int, text, verb, body string) {
		t.Helper()
		s.post(status, text, "/v1/runs/"+verb, body, token)
	}
	for range 2 {
		post(200, `{"id":"a/1"}`, "start", `{"job":"sum","id":"a/1","input":9007199254740993,"labels":{"team":"x"},"key":"k","priority":2}`)
	}
	post(409, "id_conflict", "start", `{"job":"sum","id":"a/1","input":2}`)
	post(504, "timeout", "update", `{"id":"a/1","name":"other","waitMs":1}`)
	s.want(200, `"ended":false`, "/v1/runs/result?id=a/1&waitMs=1", bearer)
	post(200, `{"value":9007199254740995}`, "update", `{"id":"a/1","name":"add","value":2,"key":"once"}`)
	s.want(200, `"ended":true,"output":9007199254740995`, "/v1/runs/result?id=a/1", bearer)
	s.want(200, `{"value":9007199254740993}`, "/v1/runs/query?id=a/1&name=sum", bearer)
	s.want(200, `"priority":2,"key":"k"`, "/v1/runs/describe?id=a/1", bearer)
	s.want(200, `"id":"a/1"`, "/v1/runs?label=team%3Dx&state=succeeded&idPrefix=a/", bearer)
	s.want(200, `{"runs":[]}`, "/v1/runs?label=team%3Dy", bearer)
	post(409, `"ended"`, "signal", `{"id":"a/1","name":"late"}`)

	post(200, "b", "start", `{"job":"sum","id":"b"}`)
	post(422, "it is negative", "update", `{"id":"b","name":"add","value":-1}`)
	post(200, "c", "start", `{"job":"order","id":"c","delayMs":3600000}`)
	post(200, "c", "cancel", `{"id":"c"}`)
	s.want(200, `"failure":{"code":"cancelled"`, "/v1/runs/result?id=c", bearer)
	post(200, "c", "retry", `{"id":"c"}`)
	s.want(200, `"ended":false`, "/v1/runs/result?id=c&waitMs=0", bearer)
	post(200, "d", "start", `{"job":"order","id":"d","input":{"item":"ink"},"signal":{"name":"approval","value":{"by":"bo"}}}`)
	s.want(200, `"ink for bo"`, "/v1/runs/result?id=d", bearer)

	post(404, "unknown_job", "start", `{"job":"oder"}`)
	post(404, "not_found", "cancel", `{"id":"none"}`)
	post(400, "job is missing", "start", `{}`)
	post(400, "one JSON object", "start", `{"job":`)
	post(400, "inptu", "start", `{"job":"sum","inptu":1}`)
	post(400, "run id", "start", `{"job":"sum","id":""}`)
	post(400, "together", "start", `{"job":"sum","debounce":"x"}`)
	post(413, "256 KiB", "start", `{"job":"sum","input":"`+strings.Repeat("x", 256<<10)+`"}`)
	post(413, "1 MiB", "start", strings.Repeat(" ", 1<<20+1))
	for _, query := range []string{"?state=x", "?limit=x", "?after=x", "?since=x", "?label=x", "?jobs=sum", "?job=a&job=b", "?label=a=1&label=a=2", "?limit=0", "?job=a;b", "/describe", "/result?id=c&waitMs=25001"} {
		s.want(400, `"invalid"`, "/v1/runs"+query, bearer)
	}
	s.want(200, "/v1/runs/start", "/v1/openapi.yaml", bearer)
	s.want(404, "--lock-api", "/v1/locks", bearer)

	t.Log("the read token reads, and nothing else")
	reader := "Authorization: Bearer " + readToken
	s.want(200, `"id":"c"`, "/v1/runs/describe?id=c", reader)
	s.want(200, "Read-only", "/run?id=c", reader)
	s.want(403, "only read", "/v1/locks/socket", reader)
	s.post(403, "only read", "/v1/runs/cancel", `{"id":"c"}`, readToken)
	s.post(403, "only read", "/action", "do=cancel&name=c", readToken)
	s.post(401, "unauthorized", "/v1/runs/cancel", `{"id":"c"}`, "wrong")
	s.want(200, `"ended":false`, "/v1/runs/result?id=c&waitMs=0", bearer)
}

func TestUniqueAndDebouncedStartsShareARun(t *testing.T) {
	t.Parallel()
	s := serveJobs(t)
	for range 2 {
		s.post(200, `"id"`, "/v1/runs/start", `{"job":"order","debounce":"x","debounceMs":3600000}`, token)
		s.post(200, `"id"`, "/v1/runs/start", `{"job":"sum","unique":"x","startAt":"2100-01-01T00:00:00Z"}`, token)
	}
	s.want(200, `"dueAt":"2100-01-01T00:00:00Z"}]}`, "/v1/runs?job=sum&limit=1", bearer) // A second run would add "next".
	s.want(200, `}]}`, "/v1/runs?job=order&state=pending&limit=1", bearer)
}

func TestWhatChangesRunsIsOffOrNeedsAToken(t *testing.T) {
	t.Parallel()
	for want, config := range map[string]web.Config{
		"--control needs": {Control: true}, "--job-api needs": {JobAPI: true}, "--read-token needs": {ReadToken: readToken},
		"must differ": {Token: token, ReadToken: token}, "read token has 1": {Token: token, ReadToken: "x"},
	} {
		config.Addr = "0"
		if _, err := web.Listen(config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	s := serve(t, web.Config{Token: token, LockAPI: true})
	s.attach()
	s.post(404, "--job-api", "/v1/runs/start", `{"job":"a"}`, token)
	s.post(403, "--control", "/action", "do=cancel&name=a", token)
}
