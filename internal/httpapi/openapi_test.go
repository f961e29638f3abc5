package httpapi

import (
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.yaml.in/yaml/v3"

	"github.com/tenure/tenure/runner"
)

func TestOpenAPIDescribesTheRoutesAndTheirFields(t *testing.T) {
	var doc struct {
		Paths      map[string]map[string]yaml.Node
		Components struct {
			Responses map[string]yaml.Node
			Schemas   map[string]struct{ Properties map[string]yaml.Node }
		}
	}
	if err := yaml.Unmarshal([]byte(openAPI), &doc); err != nil {
		t.Fatal(err)
	}

	var described []string
	for path, methods := range doc.Paths {
		for method := range methods {
			described = append(described, strings.ToUpper(method)+" "+path)
		}
	}
	slices.Sort(described)
	served := (&lockAPI{}).routes()
	maps.Copy(served, (&jobAPI{}).routes())
	if diff := cmp.Diff(slices.Sorted(maps.Keys(served)), described); diff != "" {
		t.Errorf("routes (-served +described):\n%s", diff)
	}

	sent, schemas := map[string][]string{}, map[string][]string{}
	for name, typ := range map[string]reflect.Type{
		"AcquireRequest": reflect.TypeFor[acquireRequest](), "ExtendRequest": reflect.TypeFor[extendRequest](),
		"ReleaseRequest": reflect.TypeFor[releaseRequest](), "Grant": reflect.TypeFor[grant](), "Claim": reflect.TypeFor[claim](),
		"Lock": reflect.TypeFor[lock](), "Page": reflect.TypeFor[page](), "Problem": reflect.TypeFor[problem](),
		"ClientMessage": reflect.TypeFor[clientMessage](), "ServerMessage": reflect.TypeFor[serverMessage](),
		"StartRequest": reflect.TypeFor[startRequest](), "SignalRequest": reflect.TypeFor[signalRequest](), "UpdateRequest": reflect.TypeFor[updateRequest](),
		"RunMessage": reflect.TypeFor[runMessage](), "RunRef": reflect.TypeFor[runRef](), "RunResult": reflect.TypeFor[runResult](), "RunValue": reflect.TypeFor[runValue](),
		"RunPage": reflect.TypeFor[runner.RunPage](), "Failure": reflect.TypeFor[runner.Failure](),
		"Run": reflect.TypeFor[runner.RunInfo](), "RunDetails": reflect.TypeFor[runner.RunDetails](), "Attempt": reflect.TypeFor[runner.AttemptInfo](),
		"Step": reflect.TypeFor[runner.StepInfo](), "Wait": reflect.TypeFor[runner.WaitInfo](),
	} {
		fields := slices.Collect(typ.Fields())
		if name == "SignalRequest" || name == "UpdateRequest" { // Their schemas spell out what they embed.
			fields = reflect.VisibleFields(typ)
		}
		for _, field := range fields {
			if key, _, _ := strings.Cut(field.Tag.Get("json"), ","); key != "" {
				sent[name] = append(sent[name], key)
			}
		}
		slices.Sort(sent[name])
	}
	for name, schema := range doc.Components.Schemas {
		schemas[name] = slices.Sorted(maps.Keys(schema.Properties))
	}
	if diff := cmp.Diff(sent, schemas); diff != "" {
		t.Errorf("fields (-sent +described):\n%s", diff)
	}

	for _, ref := range regexp.MustCompile(`#/components/(\w+)/(\w+)`).FindAllStringSubmatch(openAPI, -1) {
		if _, response := doc.Components.Responses[ref[2]]; ref[1] == "responses" && !response || ref[1] == "schemas" && schemas[ref[2]] == nil {
			t.Errorf("%s is not defined", ref[0])
		}
	}
}
