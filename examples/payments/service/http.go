package service

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"
)

// storeTimeout bounds a request's work in MongoDB, before its wait and again after it.
const storeTimeout = 5 * time.Second

// Handler returns the HTTP API. The payments that it accepts are executed by
// any replica that is in [Service.Serve].
func (s *Service) Handler() http.Handler {
	mux := http.NewServeMux()
	route := func(method, path string, handle func(http.ResponseWriter, *http.Request) error) {
		mux.HandleFunc(method+" "+path, func(w http.ResponseWriter, r *http.Request) {
			if err := handle(w, r); err != nil {
				s.fail(w, err)
			}
		})
		mux.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Allow", method)
			s.fail(w, refuse(http.StatusMethodNotAllowed, "wrong_method", "use %s", method))
		})
	}
	route(http.MethodPost, "/payments", s.postPayment)
	route(http.MethodGet, "/payments/{id}", show[Payment]("payment", s.store.payments))
	route(http.MethodGet, "/accounts/{id}", show[Account]("account", s.store.accounts))
	if s.cfg.AdminPassword != "" {
		mux.Handle("/admin/", s.admin())
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		s.fail(w, refuse(http.StatusNotFound, "not_found", "the routes are POST /payments, GET /payments/{id} and GET /accounts/{id}"))
	})
	return mux
}

func (s *Service) postPayment(w http.ResponseWriter, r *http.Request) error {
	key, err := readKey(r.Header)
	if err != nil {
		return err
	}
	order, err := readOrder(w, r)
	if err != nil {
		return err
	}
	id := paymentID(order.Account, key)
	earlier, err := s.admit(r.Context(), id, order)
	if err != nil {
		return err
	}
	w.Header().Set("Location", "/payments/"+id)
	if earlier != nil {
		w.Header().Set("Idempotent-Replayed", "true")
		return answer(w, *earlier)
	}

	// However the wait or the run ends, it is the payment that says what happened.
	waiting, stop := context.WithTimeout(r.Context(), s.cfg.Wait)
	defer stop()
	_, _ = s.payJob.Get(id).Result(waiting)
	ctx, cancel := context.WithTimeout(r.Context(), storeTimeout)
	defer cancel()
	p, err := get[Payment](ctx, s.store.payments, id)
	if err != nil {
		return err
	}
	return answer(w, p)
}

// admit accepts a new payment and returns nil, or returns the finished one that has the id.
func (s *Service) admit(ctx context.Context, id string, order Order) (*Payment, error) {
	// A client that hangs up must not cut a commit short.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), storeTimeout)
	defer cancel()
	inFlight := refuse(http.StatusConflict, "in_flight", "payment %s is not finished; repeat the request with the same key", id)

	p, err := get[Payment](ctx, s.store.payments, id)
	if errors.Is(err, mongo.ErrNoDocuments) {
		if err := s.checkAccount(ctx, order); err != nil {
			return nil, err
		}
		if err := s.accept(ctx, id, order); !errors.Is(err, errTaken) {
			return nil, err
		}
		if p, err = get[Payment](ctx, s.store.payments, id); errors.Is(err, mongo.ErrNoDocuments) {
			return nil, inFlight
		}
	}
	switch {
	case err != nil:
		return nil, err
	case p.Order != order:
		return nil, refuse(http.StatusUnprocessableEntity, "key_reused", "the key belongs to payment %s, which differs from this one; use a new key for a new payment", id)
	case !p.Status.Final():
		return nil, inFlight
	}
	return &p, nil
}

func (s *Service) checkAccount(ctx context.Context, order Order) error {
	account, err := get[Account](ctx, s.store.accounts, order.Account)
	switch {
	case errors.Is(err, mongo.ErrNoDocuments):
		return refuse(http.StatusUnprocessableEntity, "unknown_account", "there is no account %q", order.Account)
	case err == nil && account.Currency != order.Currency:
		return refuse(http.StatusUnprocessableEntity, "wrong_currency", "account %q pays in %q, not in %q", account.ID, account.Currency, order.Currency)
	}
	return err
}

// answer depends on the payment alone, and a finished payment never changes.
// So a replay has the status and the body of the first answer.
func answer(w http.ResponseWriter, p Payment) error {
	why := "the payment was stopped before it was charged"
	switch p.Status {
	case Pending, Reserved:
		w.Header().Set("Retry-After", "1")
		return reply(w, http.StatusAccepted, "application/json", p)
	case Succeeded:
		return reply(w, http.StatusCreated, "application/json", p)
	case Declined:
		why = "the provider declined the payment"
	case InsufficientFunds:
		why = "the account has too little money"
	}
	refusal := refuse(http.StatusPaymentRequired, string(p.Status), "%s; no money has moved, and another try needs a new key", why)
	refusal.Payment = p.ID
	return refusal
}

func show[T any](what string, coll *mongo.Collection) func(http.ResponseWriter, *http.Request) error {
	return func(w http.ResponseWriter, r *http.Request) error {
		ctx, cancel := context.WithTimeout(r.Context(), storeTimeout)
		defer cancel()
		doc, err := get[T](ctx, coll, r.PathValue("id"))
		if errors.Is(err, mongo.ErrNoDocuments) {
			return refuse(http.StatusNotFound, "not_found", "there is no %s %.255q", what, r.PathValue("id"))
		}
		if err != nil {
			return err
		}
		return reply(w, http.StatusOK, "application/json", doc)
	}
}

// A problem is an error as RFC 9457 has it. Code is for programs.
type problem struct {
	Title   string `json:"title"`
	Status  int    `json:"status"`
	Code    string `json:"code"`
	Detail  string `json:"detail"`
	Payment string `json:"payment,omitempty"`
}

func (p *problem) Error() string { return p.Detail }

func refuse(status int, code, format string, args ...any) *problem {
	return &problem{Title: http.StatusText(status), Status: status, Code: code, Detail: fmt.Sprintf(format, args...)}
}

func (s *Service) fail(w http.ResponseWriter, err error) {
	p, ok := errors.AsType[*problem](err)
	if !ok {
		s.cfg.Logger.Warn("request failed", "error", err)
		p = refuse(http.StatusServiceUnavailable, "unavailable", "the database did not answer; a payment may still be made, so repeat the request with the same key")
	}
	if p.Status == http.StatusConflict || p.Status == http.StatusServiceUnavailable {
		w.Header().Set("Retry-After", "1")
	}
	_ = reply(w, p.Status, "application/problem+json", p) // a problem always encodes
}

func reply[T any](w http.ResponseWriter, status int, contentType string, body T) error {
	data, err := json.Marshal(body)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", contentType)
	w.WriteHeader(status)
	_, _ = w.Write(append(data, '\n')) // a client that has gone asks again
	return nil
}
