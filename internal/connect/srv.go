package connect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"
)

// dialSRV is dial for a mongodb+srv URI. The driver looks the name up without a
// deadline, and reports every failure of that as a malformed URI.
func (t *target) dialSRV(ctx context.Context) (*mongo.Client, error) {
	if err := t.awaitSRV(ctx); err != nil {
		return nil, err
	}
	type dialed struct {
		client *mongo.Client
		err    error
	}
	done := make(chan dialed)
	go func() { // It ends by the resolver's own timeout.
		client, err := t.dial()
		select {
		case done <- dialed{client, err}:
		case <-ctx.Done():
			if err == nil {
				Close(client.Database(t.database))
			}
		}
	}()
	select {
	case d := <-done:
		if d.err != nil {
			d.err = fmt.Errorf("%w; or else the SRV or TXT record of %s is one that the driver refuses, such as a host in another domain", d.err, t.hosts)
		}
		return d.client, d.err
	case <-ctx.Done():
		return nil, t.unresolved("the DNS server did not answer")
	}
}

// awaitSRV waits for the name to resolve, as Open waits for a host that is not up yet.
func (t *target) awaitSRV(ctx context.Context) error {
	cause := "the DNS server did not answer"
	for {
		_, _, err := net.DefaultResolver.LookupSRV(ctx, cmp.Or(t.option("srvServiceName"), "mongodb"), "tcp", t.hosts)
		if err == nil {
			return nil
		}
		if dns, ok := errors.AsType[*net.DNSError](err); ok && dns.IsNotFound {
			cause = "it has no SRV record"
		} else if ok && !dns.IsTimeout {
			cause = dns.Err
		}
		select {
		case <-ctx.Done():
			return t.unresolved(cause)
		case <-time.After(250 * time.Millisecond):
		}
	}
}

func (t *target) unresolved(cause string) error {
	return fmt.Errorf("cannot resolve %s within %v: %s; check the name and this machine's DNS, or write mongodb:// before a plain host", t.hosts, t.timeout, cause)
}
