//go:build unix

package compat

import (
	"encoding/json"
	"io"
	"mime"
	"net/http"
	"regexp"
	"strings"

	"github.com/coder/websocket"

	"github.com/tenure/tenure/internal/mongotest"
)

// A visitor is a survey's client of a replica's HTTP server.
type visitor struct {
	*survey
	url    string
	client *http.Client
	header http.Header
}

func (s *survey) routes(url string) {
	v := visitor{s, url, &http.Client{Transport: &http.Transport{}}, http.Header{}}
	defer v.client.CloseIdleConnections()
	for _, route := range []string{"GET /healthz", "GET /readyz", "GET /metrics", "GET /", "GET /v1/locks"} {
		v.visit(route+" without the token", "")
	}
	v.header.Set("Authorization", "Bearer "+surveyToken)
	for _, route := range []string{"GET /", "GET /runs", "GET /run?id=idle", "GET /locks", "GET /v1/openapi.yaml", "GET /v1/no-such-route"} {
		v.visit(route, "")
	}
	v.lockAPI()
	v.lockSocket()
	v.metrics()
}

// visit notes the answer to a request such as "POST /path for some reason", and returns its body.
func (v visitor) visit(request, body string) string {
	words := strings.Fields(request)
	req := must(http.NewRequestWithContext(v.t.Context(), words[0], v.url+words[1], strings.NewReader(body)))(v.t)
	req.Header = v.header
	response, err := v.client.Do(req)
	check(v.t, err)
	defer response.Body.Close()
	text := string(must(io.ReadAll(response.Body))(v.t))
	media, _, _ := mime.ParseMediaType(response.Header.Get("Content-Type"))
	v.note("%s answers %d %q", request, response.StatusCode, media)
	if media == "application/json" {
		v.message(request, text)
	}
	return text
}

// message notes the shape of one of the lock API's messages, and the values that show what was understood.
func (v visitor) message(of, text string) {
	v.shape(of, text)
	walkJSON(v.t, text, func(path string, value json.RawMessage) {
		switch path[strings.LastIndex(path, ".")+1:] {
		case "code", "type", "name", "owner", "value", "shared", "size", "permits", "next":
			v.note("%s has %s = %s", of, path, value)
		}
	})
}

func (v visitor) lockAPI() {
	var grant struct{ Ticket string }
	granted := v.visit("POST /v1/locks/acquire", `{"name":"api/a","ttlMs":600000,"waitMs":1000,"size":3,"permits":2,"owner":"me","value":"v"}`)
	check(v.t, json.Unmarshal([]byte(granted), &grant))
	ticket := `{"ticket":"` + grant.Ticket + `"`
	v.visit("POST /v1/locks/acquire when shared", `{"name":"api/b","ttlMs":600000,"shared":true,"owner":"me"}`)
	v.visit("POST /v1/locks/acquire when held", `{"name":"api/a"}`)
	v.visit("POST /v1/locks/acquire without a name", `{}`)
	v.visit("POST /v1/locks/extend", ticket+`,"ttlMs":600000}`)
	v.visit("GET /v1/locks/inspect?name=api/a", "")
	v.visit("GET /v1/locks?prefix=api/&limit=1", "")
	v.visit("GET /v1/locks?prefix=api/&after=api/a", "")
	v.visit("POST /v1/locks/release", ticket+"}")
	v.visit("POST /v1/locks/release again", ticket+"}")
	v.visit("POST /v1/locks/release with a garbled ticket", `{"ticket":"x"}`)
}

func (v visitor) lockSocket() {
	for _, conversation := range [][]string{
		{`{"type":"acquire","id":1,"name":"api/c","ttlMs":600000}`, `{"type":"heartbeat","id":2}`, `{"type":"release","id":3}`},
		{`{"type":"acquire","id":4,"name":"api/b","waitMs":0}`},
	} {
		//nolint:bodyclose // Dial closes it.
		conn, _, err := websocket.Dial(v.t.Context(), v.url+"/v1/locks/socket", &websocket.DialOptions{HTTPHeader: v.header, HTTPClient: v.client})
		check(v.t, err)
		for _, sent := range conversation {
			check(v.t, conn.Write(v.t.Context(), websocket.MessageText, []byte(sent)))
			_, answer, err := conn.Read(v.t.Context())
			check(v.t, err)
			v.message("the socket's answer to "+sent, string(answer))
		}
		_ = conn.CloseNow()
	}
}

var (
	metricType   = regexp.MustCompile(`(?m)^# TYPE (tenure_\w+) (\w+)$`)
	metricSample = regexp.MustCompile(`(?m)^(tenure_\w+)\{(.*)\} `)
	metricLabel  = regexp.MustCompile(`(\w+)="([^"]*)"`)
)

func (v visitor) metrics() {
	var text string
	mongotest.Eventually(v.t, "a reading of the namespace", func() bool {
		text = v.visit("GET /metrics", "")
		return strings.Contains(text, "tenure_database_up 1") && strings.Contains(text, "tenure_tick_lag")
	})
	for _, match := range metricType.FindAllStringSubmatch(text, -1) {
		v.note("metric %s is a %s", match[1], match[2])
	}
	for _, sample := range metricSample.FindAllStringSubmatch(text, -1) {
		for _, label := range metricLabel.FindAllStringSubmatch(sample[2], -1) {
			v.note("metric %s has the label %s", sample[1], label[1])
			// Whether a tick is skipped or dropped depends on the load of the machine.
			if label[1] != "le" && label[1] != "tenure_job" && label[2] != "skipped" && label[2] != "dropped" {
				v.note("metric %s has %s", sample[1], label[0])
			}
		}
	}
}
