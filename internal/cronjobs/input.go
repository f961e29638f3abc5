package cronjobs

import (
	"context"
	"encoding/json"

	"github.com/tenure/tenure/runner"
)

type inputKey struct{}

// withInput gives an attempt its run's input. That of a tick is {}, and stands for none.
func withInput(ctx context.Context, input json.RawMessage) context.Context {
	if text := string(input); text != "" && text != "{}" && text != "null" {
		return context.WithValue(ctx, inputKey{}, text+"\n")
	}
	return ctx
}

func tickOf(ctx context.Context, at runner.Attempt) tick {
	stdin, _ := ctx.Value(inputKey{}).(string)
	return tick{Time: at.Tick, Token: at.Token, Stdin: stdin}
}

// stdin prefers the entry's own, which may be a script that the command executes.
func (x *Executor) stdin(j Job, t tick) string {
	if j.Stdin == "" {
		return t.Stdin
	}
	if t.Stdin != "" {
		x.Log.Warn("the run's input is not passed on, since the entry has its own after a %", "job", j.Name)
	}
	return j.Stdin
}
