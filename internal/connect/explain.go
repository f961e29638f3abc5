package connect

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"syscall"

	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/tenure/tenure/internal/driver"
)

// diagnose says why a connection failed, and what to do about it.
func diagnose(err error, secure bool) string {
	cause := innermost(err)
	_, unknown := errors.AsType[x509.UnknownAuthorityError](err)
	_, misnamed := errors.AsType[x509.HostnameError](err)
	_, invalid := errors.AsType[*tls.CertificateVerificationError](err)
	_, garbled := errors.AsType[tls.RecordHeaderError](err)
	hungUp := errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
	const ownCertificate = "give a certificate that it trusts with tlsCertificateKeyFile=FILE in the URI"
	switch {
	case unknown:
		return "its TLS certificate is signed by an unknown authority; give that authority's certificate with tlsCAFile=FILE in the URI"
	case misnamed:
		return fmt.Sprintf("its TLS certificate is for another name (%v); use a name that the certificate has", cause)
	case invalid:
		return fmt.Sprintf("its TLS certificate is not valid (%v); renew it, or check this machine's clock", cause)
	case strings.Contains(err.Error(), "remote error: tls:"): // The type of an alert is not exported.
		return fmt.Sprintf("it refused the TLS handshake (%v); %s", cause, ownCertificate)
	case secure && (garbled || hungUp):
		return "it closed the TLS connection; if it has no TLS, put tls=false in the URI, and otherwise " + ownCertificate
	case hungUp:
		return "it closed the connection; if it requires TLS, put tls=true in the URI"
	}
	return fmt.Sprintf("%v; check the address, and that the server is running", cause)
}

func innermost(err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err
}

// refusedCommand is the start of MongoDB's refusal, which goes on to quote the whole command.
var refusedCommand = regexp.MustCompile(`not authorized on (\S+) to execute command \{ (\w+): (?:"([^"]*)")?`)

// Explain returns the text of err. Where MongoDB refused a command, that names the
// privilege that is missing, in place of a dump of the command.
func Explain(err error) string {
	text := strings.TrimSpace(err.Error())
	if !driver.Unauthorized(err) {
		return text
	}
	const broad = "put a user with the readWrite role on this database in the URI"
	server, ok := errors.AsType[mongo.CommandError](err)
	match := refusedCommand.FindStringSubmatch(server.Message)
	if !ok || match == nil {
		return text + "; " + broad
	}
	actions := map[string]string{
		"createIndexes": "createIndex", "delete": "remove", "findAndModify": "find, insert and update",
		"update": "insert and update", "aggregate": "find", "getMore": "find",
	}
	// Several collections may have been refused at once, and the first stands for them.
	tried, _, _ := strings.Cut(text, server.Error())
	return fmt.Sprintf("%sthe MongoDB user may not %s on %s; grant that, or %s",
		tried, cmp.Or(actions[match[2]], match[2]), strings.TrimSuffix(match[1]+"."+match[3], "."), broad)
}
