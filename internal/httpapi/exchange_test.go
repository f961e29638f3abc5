package httpapi

import (
	"bytes"
	"fmt"
	"io"
	"mime"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/coder/websocket"
	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"

	"github.com/tenure/tenure/internal/mongotest"
)

// A contract checks what a replica takes and gives against the OpenAPI file.
type contract struct {
	*replica
	compiler *jsonschema.Compiler
	paths    map[string]map[string]struct {
		Responses map[string]struct {
			Ref string `yaml:"$ref"`
		}
	}
}

func newContract(t *testing.T) *contract {
	t.Parallel()
	c := &contract{replica: startReplica(t, mongotest.URI(t)), compiler: jsonschema.NewCompiler()}
	var whole map[string]any
	var routes struct{ Paths yaml.Node }
	for _, err := range []error{
		yaml.Unmarshal([]byte(openAPI), &whole), yaml.Unmarshal([]byte(openAPI), &routes),
		routes.Paths.Decode(&c.paths), c.compiler.AddResource("openapi.yaml", whole),
	} {
		if err != nil {
			t.Fatal(err)
		}
	}
	c.compiler.AssertFormat()
	return c
}

// validate checks JSON against the schema at a pointer into the file.
func (c *contract) validate(pointer string, data []byte) error {
	c.t.Helper()
	schema, err := c.compiler.Compile("openapi.yaml" + pointer)
	if err != nil {
		c.t.Fatal(err)
	}
	value, err := jsonschema.UnmarshalJSON(bytes.NewReader(data))
	if err != nil {
		return err
	}
	return schema.Validate(value)
}

// exchange sends a request, which must be refused as invalid exactly if the
// file forbids its body, and checks the answer.
func (c *contract) exchange(status int, method, target, body string, headers ...string) {
	c.t.Helper()
	req, err := http.NewRequestWithContext(c.t.Context(), method, c.server.URL+target, strings.NewReader(body))
	if err != nil {
		c.t.Fatal(err)
	}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		req.Header.Set(name, value)
	}
	res, err := c.server.Client().Do(req)
	if err != nil {
		c.t.Fatal(err)
	}
	defer res.Body.Close()
	data, err := io.ReadAll(res.Body)
	if err != nil || res.StatusCode != status {
		c.t.Fatalf("%s %s: got %d %s (%v), want %d", target, body, res.StatusCode, data, err, status)
	}

	const content = "/content/application~1json/schema"
	method = strings.ToLower(method)
	operation := "#/paths/" + strings.ReplaceAll(req.URL.Path, "/", "~1") + "/" + method
	if body != "" {
		if err := c.validate(operation+"/requestBody"+content, []byte(body)); (err != nil) != bytes.Contains(data, []byte(`"invalid"`)) {
			c.t.Errorf("%s %s: the server says %s, and the file %v", target, body, data, err)
		}
	}
	responses, key := c.paths[req.URL.Path][method].Responses, strconv.Itoa(status)
	if _, listed := responses[key]; !listed {
		key = "default"
	}
	response := operation + "/responses/" + key
	if ref := responses[key].Ref; ref != "" {
		response = ref
	}
	if kind, _, _ := mime.ParseMediaType(res.Header.Get("Content-Type")); status != http.StatusNoContent {
		if err := c.validate(response+content, data); err != nil || kind != "application/json" {
			c.t.Errorf("%s %s: the answer %s is %s, and the file says: %v", target, body, data, kind, err)
		}
	}
}

func TestRequestsAndAnswersAreAsTheFileSays(t *testing.T) {
	c := newContract(t)
	post := func(status int, verb, format string, args ...any) {
		t.Helper()
		c.exchange(status, http.MethodPost, "/v1/locks/"+verb, fmt.Sprintf(format, args...))
	}
	for i, fields := range []string{`"ttlMs":30000.0`, `"ttlMs":3e4,"waitMs":0.0`, `"size":4.0,"permits":2E0`, `"shared":true,"value":"v"`, `"shared":false,"size":2`} {
		post(200, "acquire", `{"name":"%d",%s}`, i, fields)
	}
	for _, fields := range []string{
		`"ttlMs":30000.5`, `"ttlMs":1e30`, `"ttlMs":"30000"`, `"ttlMs":999`, `"waitMs":-1`, `"ttl":30`,
		`"permits":1`, `"size":0`, `"size":2,"shared":true`, `"shared":1`,
	} {
		post(400, "acquire", `{"name":"b",%s}`, fields)
	}
	post(400, "acquire", `{}`)
	post(409, "acquire", `{"name":"0"}`)

	ticket := c.post(200, "acquire", holdLong).Ticket
	post(200, "extend", `{"ticket":%q,"ttlMs":60000.0}`, ticket)
	post(400, "extend", `{"ticket":%q}`, ticket)
	post(400, "extend", `{"ticket":%q,"ttlMs":60000,"name":"a"}`, ticket)
	post(400, "release", `{"ticket":%q,"name":"a"}`, ticket)
	post(400, "release", `{"ticket":"garbled"}`)
	c.exchange(200, http.MethodGet, "/v1/locks/inspect?name=a", "")
	c.exchange(200, http.MethodGet, "/v1/locks/inspect?name=free&unknown=1", "")
	c.exchange(200, http.MethodGet, "/v1/locks?limit=5", "")
	c.exchange(400, http.MethodGet, "/v1/locks?limit=0", "")
	post(204, "release", `{"ticket":%q}`, ticket)
	post(410, "release", `{"ticket":%q}`, ticket)
}

func TestARefusedHandshakeIsAProblem(t *testing.T) {
	c := newContract(t)
	const socket, upgrade, connection, version = "/v1/locks/socket", "Upgrade: websocket", "Connection: Upgrade", "Sec-WebSocket-Version: 13"
	c.exchange(400, http.MethodGet, socket, "")
	c.exchange(426, http.MethodGet, socket, "", upgrade)
	c.exchange(400, http.MethodGet, socket, "", upgrade, connection)
	c.exchange(400, http.MethodGet, socket, "", upgrade, connection, version)
	c.exchange(403, http.MethodGet, socket, "", upgrade, connection, version, "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==", "Origin: http://other.test")
}

func TestMessagesAreAsTheFileSays(t *testing.T) {
	c := newContract(t)
	const acquire = `{"type":"acquire","id":1.0,"name":"a","ttlMs":6e5}`
	type turn struct{ sent, want string }
	for _, turns := range [][]turn{
		{{acquire, "granted"}, {`{"type":"heartbeat","id":2}`, "extended"}, {`{"type":"release"}`, "released"}},
		{{`{"type":"acquire","name":"a","ttl":1}`, "invalid"}},
		{{`{"type":"acquire"}`, "invalid"}},
		{{acquire, "granted"}, {`{"type":"heartbeat","ttlMs":1000}`, "invalid"}},
		{{`{"type":"acquire","name":"a","waitMs":0}`, "locked"}},
	} {
		conn := c.dial().conn
		for _, turn := range turns {
			if err := c.validate("#/components/schemas/ClientMessage", []byte(turn.sent)); (err != nil) != (turn.want == "invalid") {
				t.Errorf("of %s the file says %v", turn.sent, err)
			}
			_ = conn.Write(t.Context(), websocket.MessageText, []byte(turn.sent)) // A failure shows in the read.
			_, got, err := conn.Read(t.Context())
			if err == nil {
				err = c.validate("#/components/schemas/ServerMessage", got)
			}
			if err != nil || !bytes.Contains(got, []byte(strconv.Quote(turn.want))) {
				t.Errorf("%s got %s (%v), want %s", turn.sent, got, err, turn.want)
			}
		}
	}
}
