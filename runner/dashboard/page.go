package dashboard

import (
	"bytes"
	"context"
	"errors"
	"html/template"
	"maps"
	"net/http"
	"net/url"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tenure/tenure/internal/driver"
	"github.com/tenure/tenure/mongolock"
	"github.com/tenure/tenure/runner"
)

const readTimeout = 8 * time.Second

// A frame is what the layout shows: a page's content, or a refusal in its place.
type frame[T any] struct {
	Tab, Subject, Title, Node string
	Locks, Control            bool
	// Notice says what an action has just done.
	Notice  string
	Content T
	Refusal *refusal
	// status is that of a page without a refusal.
	status int
}

func frameOf[T any](d *dashboard, tab string, control bool) frame[T] {
	return frame[T]{Tab: tab, Title: d.title, Node: d.runner.Node(), Locks: d.locks != nil, Control: control, status: http.StatusOK}
}

func (f frame[T]) write(w http.ResponseWriter, layout *template.Template) {
	var html bytes.Buffer
	if err := layout.Execute(&html, f); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	if f.Refusal != nil {
		f.status = f.Refusal.status
	}
	w.WriteHeader(f.status)
	_, _ = html.WriteTo(w)
}

type refusal struct {
	status         int
	Title, Message string
}

func (r *refusal) Error() string { return r.Message }

// Unavailable reports whether the fault is MongoDB's.
func (r *refusal) Unavailable() bool { return r.status == http.StatusServiceUnavailable }

func badRequest(message string) error {
	return &refusal{http.StatusBadRequest, "That request is not valid", message}
}

// refusalOf keeps the driver's errors, which name hosts and fill a screen, off the page.
func refusalOf(err error) *refusal {
	if r, ok := errors.AsType[*refusal](err); ok {
		return r
	}
	switch {
	case errors.Is(err, runner.ErrNotFound), errors.Is(err, mongolock.ErrNoClaim):
		return &refusal{http.StatusNotFound, "Not found", err.Error()}
	case errors.Is(err, runner.ErrEnded), errors.Is(err, runner.ErrOverlap):
		return &refusal{http.StatusConflict, "That cannot be done now", err.Error()}
	case errors.Is(err, runner.ErrInvalid), errors.Is(err, mongolock.ErrInvalid):
		return refusalOf(badRequest(err.Error()))
	case !fromMongoDB(err):
		return &refusal{http.StatusInternalServerError, "Something went wrong", err.Error()}
	}
	return &refusal{http.StatusServiceUnavailable, "MongoDB could not be read", "The database is not answering, or refuses this user."}
}

func fromMongoDB(err error) bool {
	return errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) || errors.Is(err, mongo.ErrClientDisconnected) ||
		driver.Transient(err) || driver.Hopeless(err) || len(mongo.ErrorCodes(err)) > 0
}

func parseLayout(name string) *template.Template {
	return template.Must(template.New("layout.html").Funcs(formats()).
		ParseFS(files, "templates/layout.html", "templates/parts.html", "templates/"+name+".html"))
}

// A visit is a request for a page.
type visit struct {
	query url.Values
	// denied says why the visitor may not act, and is nil if they may.
	denied error
}

// A subject is a page's content that can tell it from others of its kind, in the browser's tab.
type subject interface{ subject() string }

func page[T subject](d *dashboard, name, tab string, read func(context.Context, visit) (T, error)) http.Handler {
	layout := parseLayout(name)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), readTimeout)
		defer cancel()
		v := visit{query: r.URL.Query()}
		_, v.denied = d.authorize(r)
		f := frameOf[T](d, tab, v.denied == nil)
		f.Notice = takeNotice(v.query)
		var err error
		select {
		case d.rendering <- struct{}{}:
			f.Content, err = read(ctx, v)
			<-d.rendering
		case <-ctx.Done():
			err = ctx.Err()
		}
		if err == nil {
			f.Subject = f.Content.subject()
		} else if f.Refusal = refusalOf(err); f.Refusal.Unavailable() && r.Context().Err() == nil {
			d.log.WarnContext(ctx, "the dashboard cannot read MongoDB", "page", name, "error", err)
		}
		f.write(w, layout)
	})
}

// A pager has the links to other pages of a list, or "" where there is none.
type pager struct{ First, Previous, Next string }

// pagerOf keeps the cursors of the last few pages in the address, since a cursor leads only forwards.
func pagerOf(path string, query url.Values, next string) pager {
	const remembered = 10
	link := func(after string, back []string) string {
		q := maps.Clone(query)
		if q["back"] = back; after == "" {
			q.Del("after")
		} else {
			q.Set("after", after)
		}
		return path + "?" + q.Encode()
	}
	var p pager
	after, back := query.Get("after"), query["back"]
	if after != "" {
		p.First = link("", nil)
	}
	if last := len(back) - 1; last >= 0 {
		p.Previous = link(back[last], back[:last])
	}
	if next != "" {
		p.Next = link(next, append(back[max(len(back)-remembered+1, 0):], after))
	}
	return p
}
