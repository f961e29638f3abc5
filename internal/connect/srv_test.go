package connect_test

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/tenure/tenure/internal/connect"
	"github.com/tenure/tenure/internal/mongod"
	"github.com/tenure/tenure/internal/mongotest"
)

// serveDNS makes a server on loopback the process's only resolver. It knows the
// domain db.test, and does not answer for silent.test.
func serveDNS(t *testing.T, port uint16) {
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	usual := net.DefaultResolver
	t.Cleanup(func() { net.DefaultResolver = usual; _ = conn.Close() })
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "udp", conn.LocalAddr().String())
	}}
	go func() {
		for packet := make([]byte, 1500); ; {
			n, from, err := conn.ReadFrom(packet)
			var m dnsmessage.Message
			if err != nil || m.Unpack(packet[:n]) != nil {
				return
			}
			q := m.Questions[0]
			answer := func(body dnsmessage.ResourceBody) {
				m.Answers = []dnsmessage.Resource{{Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class}, Body: body}}
			}
			m.Response, m.Authoritative, m.Additionals = true, true, nil
			switch name := q.Name.String(); {
			case strings.Contains(name, "silent.test"):
				continue
			case name == "_mongodb._tcp.db.test.", name == "_other._tcp.two.db.test.", name == "_mongodb._tcp.foreign.test.":
				answer(&dnsmessage.SRVResource{Port: port, Target: dnsmessage.MustNewName("one.db.test.")})
			case name == "one.db.test." && q.Type == dnsmessage.TypeA:
				answer(&dnsmessage.AResource{A: [4]byte{127, 0, 0, 1}})
			case name != "one.db.test.":
				m.RCode = dnsmessage.RCodeNameError
			}
			if reply, err := m.Pack(); err == nil {
				_, _ = conn.WriteTo(reply, from)
			}
		}
	}()
}

// It is not parallel, since it replaces the resolver.
func TestSRVNames(t *testing.T) {
	addr := netip.MustParseAddrPort(mongotest.Start(t, mongod.Standalone()).Members()[0].Addr())
	serveDNS(t, addr.Port())
	for _, uri := range []string{"mongodb+srv://db.test/shop?tls=false", "mongodb+srv://two.db.test/shop?tls=false&srvservicename=other"} {
		db, err := connect.Open(t.Context(), uri, mongotest.Patience)
		if err != nil || db.Name() != "shop" {
			t.Fatalf("%s: %v", uri, err)
		}
		connect.Close(db)
	}
	wantRefusal(t, "mongodb+srv://ops:hunter2@missing.test", time.Second, "cannot resolve missing.test within 1s: it has no SRV record")
	wantRefusal(t, "mongodb+srv://ops:hunter2@silent.test", 50*time.Millisecond, "cannot resolve silent.test within 50ms: the DNS server did not answer")
	wantRefusal(t, "mongodb+srv://ops:hunter2@foreign.test", mongotest.Patience, "a host in another domain")
	wantRefusal(t, fmt.Sprint("mongodb+srv://db.test:", addr.Port()), mongotest.Patience, "one name and no port")
}
