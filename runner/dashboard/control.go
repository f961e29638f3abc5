package dashboard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	// actionTimeout leaves time to answer within the write timeout of a usual server.
	actionTimeout = 25 * time.Second
	// maxForm has room for the largest signal, of which a browser may escape every byte.
	maxForm = 1 << 20
)

// authorize returns who asks, and why they may not act, if so.
func (d *dashboard) authorize(r *http.Request) (who string, _ error) {
	if d.control == nil {
		return "", &refusal{http.StatusForbidden, "Actions are off", "Start the scheduler with --control, or give the handler WithControl."}
	}
	who, allowed := d.control(r)
	if !allowed {
		return who, &refusal{http.StatusForbidden, "Not allowed", "This login can only read."}
	}
	return who, nil
}

// A confirmation is the form that comes before every action.
type confirmation struct {
	action
	Target string
	// Hidden is what the form sends besides its fields.
	Hidden url.Values
	Back   string
	// Mistake says what was wrong with the form that was sent.
	Mistake string
}

func (c confirmation) subject() string { return c.Verb + " " + c.Target }

func (d *dashboard) confirm(ctx context.Context, v visit) (confirmation, error) {
	if v.denied != nil {
		return confirmation{}, v.denied
	}
	a, err := actionOf(v.query)
	if err != nil {
		return confirmation{}, err
	}
	c := confirmation{action: a, Target: v.query.Get("name"), Hidden: v.query, Back: a.page(v.query)}
	for i, f := range c.Fields {
		c.Fields[i].Value = c.Hidden.Get(f.Name)
		c.Hidden.Del(f.Name) // A link can fill a field in only where the visitor sees it.
	}
	if a.prepare != nil {
		err = a.prepare(ctx, d, &c)
	}
	return c, err
}

func (d *dashboard) actionHandler() http.Handler {
	layout, origins := parseLayout("action"), http.NewCrossOriginProtection()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		who, denied := d.authorize(r)
		err := cmp.Or(denied, readForm(w, r)) // The log says what was refused, too.
		if origins.Check(r) != nil {
			err = &refusal{http.StatusForbidden, "Not allowed", "The request came from a page of another site."}
		}
		var next string
		if err == nil {
			next, err = d.act(r.Context(), r.PostForm)
		}
		d.logAction(r, who, err)
		if err == nil {
			redirect(w, next)
			return
		}
		f := frameOf[confirmation](d, "", denied == nil)
		if f.Refusal = refusalOf(err); f.Refusal.Unavailable() {
			f.Refusal = &refusal{http.StatusServiceUnavailable, "MongoDB did not confirm the action",
				"All, part or none of it may have been done, so look before you repeat it."}
		} else if f.Refusal.status == http.StatusBadRequest {
			// The form comes back as it was filled in.
			ctx, cancel := context.WithTimeout(r.Context(), readTimeout)
			defer cancel()
			if c, err := d.confirm(ctx, visit{query: r.PostForm}); err == nil && len(c.Fields) > 0 {
				c.Mistake = f.Refusal.Message
				f.Content, f.Subject, f.Refusal, f.status = c, c.subject(), nil, http.StatusBadRequest
			}
		}
		f.write(w, layout)
	})
}

func readForm(w http.ResponseWriter, r *http.Request) error {
	r.Body = http.MaxBytesReader(w, r.Body, maxForm)
	err := r.ParseForm()
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return &refusal{http.StatusRequestEntityTooLarge, "That request is too large", "The form is larger than 1 MiB."}
	} else if err != nil {
		return badRequest("The form cannot be read: " + err.Error())
	}
	return nil
}

// act returns the address of the page that shows the outcome.
func (d *dashboard) act(ctx context.Context, form url.Values) (string, error) {
	a, err := actionOf(form)
	if err != nil {
		return "", err
	}
	// Closing the tab must not stop a confirmed action half way.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), actionTimeout)
	defer cancel()
	n, err := a.do(ctx, d, form)
	return a.page(form) + "&" + url.Values{"done": {form.Get("do")}, "count": {strconv.Itoa(n)}}.Encode(), err
}

// logAction leaves out a signal's value, which may be a secret.
func (d *dashboard) logAction(r *http.Request, who string, err error) {
	const mostFields = 20
	attrs := []slog.Attr{slog.String("who", who), slog.String("from", r.RemoteAddr), slog.String("action", fmt.Sprintf("%.40s", r.PostForm.Get("do")))}
	var fields []slog.Attr
	for _, key := range slices.Sorted(maps.Keys(r.PostForm)) {
		if value := r.PostForm.Get(key); key != "do" && key != "value" && value != "" && len(fields) < mostFields {
			fields = append(fields, slog.String(fmt.Sprintf("%.40s", key), fmt.Sprintf("%.1024s", value)))
		}
	}
	attrs = append(attrs, slog.GroupAttrs("form", fields...))
	if err != nil {
		d.log.LogAttrs(r.Context(), slog.LevelWarn, "dashboard action failed", append(attrs, slog.Any("error", err))...)
		return
	}
	d.log.LogAttrs(r.Context(), slog.LevelInfo, "dashboard action", attrs...)
}

// takeNotice removes what act has added to an address. The words are fixed, so a link cannot choose them.
func takeNotice(query url.Values) string {
	done := query.Get("done")
	n, _ := strconv.Atoi(query.Get("count"))
	query.Del("done")
	query.Del("count")
	if done == "" {
		return ""
	}
	return strings.ReplaceAll(actions()[done].done, "#", strconv.Itoa(n))
}
