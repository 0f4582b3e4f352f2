package testenv

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"os"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"
)

// Account is a SASL/PLAIN login. Its principal in an ACL is "User:" + User.
type Account struct{ User, Password string }

// Secure is the SASL_SSL listener of the broker that RealKafka returns, so
// that one's Admin can create the topics and the ACLs.
type Secure struct {
	Addr    string
	TLS     *tls.Config
	CAFile  string
	Account // a super user

	// Apps may do only what an ACL allows. All tests share them, so grant
	// rights on names from Name, never on a wildcard.
	Apps []Account
}

// SecureKafka returns the listener that requires TLS and SASL.
func SecureKafka(t testing.TB) *Secure {
	t.Helper()
	s := &Secure{
		Addr:   server(t, "PAWL_TEST_KAFKA_SECURE"),
		TLS:    new(tls.Config),
		CAFile: os.Getenv("PAWL_TEST_KAFKA_SECURE_CA"),
	}
	var accounts []Account
	for entry := range strings.SplitSeq(server(t, "PAWL_TEST_KAFKA_SECURE_USERS"), ",") {
		user, password, ok := strings.Cut(entry, ":")
		if !ok {
			t.Fatal("PAWL_TEST_KAFKA_SECURE_USERS is not of the form user:password,user:password")
		}
		accounts = append(accounts, Account{user, password})
	}
	s.Account, s.Apps = accounts[0], accounts[1:]
	if s.CAFile != "" {
		pem, err := os.ReadFile(s.CAFile)
		if err != nil {
			t.Fatalf("PAWL_TEST_KAFKA_SECURE_CA: %v", err)
		}
		s.TLS.RootCAs = x509.NewCertPool()
		if !s.TLS.RootCAs.AppendCertsFromPEM(pem) {
			t.Fatalf("PAWL_TEST_KAFKA_SECURE_CA: no certificate in %s", s.CAFile)
		}
	}
	return s
}

// Opts returns the TLS and SASL options that log a client in as a.
func (s *Secure) Opts(a Account) []kgo.Opt {
	return []kgo.Opt{
		kgo.DialTLSConfig(s.TLS),
		kgo.SASL(plain.Auth{User: a.User, Pass: a.Password}.AsMechanism()),
	}
}

// Allow grants a an operation on one topic or group until the test ends, and
// waits until the broker knows of it.
func (b *Broker) Allow(t testing.TB, a Account, resource *kadm.ACLBuilder, operation kadm.ACLOperation) {
	t.Helper()
	acl := resource.ResourcePatternType(kadm.ACLPatternLiteral).Allow("User:" + a.User).AllowHosts("*").Operations(operation)
	created, err := b.Admin.CreateACLs(t.Context(), acl)
	Check(t, err)
	Check(t, created[0].Err)
	t.Cleanup(func() { _, _ = b.Admin.DeleteACLs(context.Background(), acl) })
	Eventually(t, "the ACL to take effect", func() bool {
		found, err := b.Admin.DescribeACLs(t.Context(), acl)
		return err == nil && len(found[0].Described) > 0
	})
}
