package connect_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/tenure/tenure/internal/connect"
	"github.com/tenure/tenure/internal/mongod"
	"github.com/tenure/tenure/internal/mongotest"
	"github.com/tenure/tenure/runner"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// certify writes a certificate for 127.0.0.1, with its key, for each name. The first signs all.
func certify(t *testing.T, names ...string) (paths []string) {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	var authority *x509.Certificate
	for i, name := range names {
		template := &x509.Certificate{
			Subject: pkix.Name{CommonName: name, Organization: []string{name}}, IPAddresses: []net.IP{{127, 0, 0, 1}},
			NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour), IsCA: i == 0, BasicConstraintsValid: true,
		}
		if i == 0 {
			authority = template
		}
		text := append(
			pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: must(x509.CreateCertificate(rand.Reader, template, authority, key.Public(), key))}),
			pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))})...)
		paths = append(paths, filepath.Join(t.TempDir(), name+".pem"))
		if err := os.WriteFile(paths[i], text, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return paths
}

func TestATLSFailureNamesItsCure(t *testing.T) {
	t.Parallel()
	files := certify(t, "authority", "server", "scheduler")
	secure := mongotest.Start(t, mongod.Standalone(), mongod.WithArgs("--tlsMode=preferTLS", "--tlsCAFile="+files[0], "--tlsCertificateKeyFile="+files[1])).Members()[0]
	must(secure.Command(t.Context(), bson.D{{Key: "setParameter", Value: 1}, {Key: "tlsMode", Value: "requireTLS"}}))
	plain := mongotest.Start(t, mongod.Standalone()).Members()[0]
	uri := "mongodb://" + secure.Addr() + "/?tls=true&tlsCAFile=" + files[0]
	certified := uri + "&tlsCertificateKeyFile=" + files[2]
	connect.Close(must(connect.Open(t.Context(), certified, mongotest.Patience)))

	var refusals sync.WaitGroup
	defer refusals.Wait()
	for uri, want := range map[string]string{
		"mongodb://" + secure.Addr():                "put tls=true",
		"mongodb://" + plain.Addr() + "/?tls=true":  "put tls=false",
		"mongodb://" + secure.Addr() + "/?tls=true": "tlsCAFile=FILE",
		uri: "tlsCertificateKeyFile=FILE",
		strings.Replace(certified, "127.0.0.1", "localhost", 1): "is for another name",
		certified + "&authMechanism=MONGODB-X509":               "a user in $external",
	} {
		refusals.Go(func() { wantRefusal(t, uri, 4*time.Second, want) })
	}
}

func TestAMissingPrivilegeIsNamedInOneLine(t *testing.T) {
	t.Parallel()
	server := mongotest.Start(t, mongod.Standalone(), mongod.WithAuth())
	root := mongotest.Connect(t, server.DatabaseURI("shop"))
	must(root.RunCommand(t.Context(), bson.D{{Key: "createRole", Value: "some"}, {Key: "roles", Value: bson.A{}}, {Key: "privileges", Value: bson.A{
		bson.M{"resource": bson.M{"db": "shop", "collection": ""}, "actions": bson.A{"find", "insert", "update", "listIndexes"}},
	}}}).Raw())
	must(root.RunCommand(t.Context(), bson.D{{Key: "createUser", Value: "ops"}, {Key: "pwd", Value: "pw"}, {Key: "roles", Value: bson.A{"some"}}}).Raw())

	for login, want := range map[string]string{"ops:pw@": "may not createIndex on shop.tenure_default_runs; grant that", "": "put a user with the readWrite role"} {
		_, err := runner.New(t.Context(), mongotest.Connect(t, "mongodb://"+login+server.Members()[0].Addr()+"/shop"))
		if err == nil {
			t.Fatal("the namespace was opened")
		}
		if text := connect.Explain(err); !strings.Contains(text, want) || strings.ContainsAny(text, "\n{") {
			t.Errorf("got %q, want one line with %q", text, want)
		}
	}
}
