// Package connect opens servers from settings that a person has typed, for the
// command-line tool and its pipelines.
package connect

import (
	"crypto/tls"
	"crypto/x509"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/pawl/pawl"
	"github.com/pawl/pawl/mysqlstore"
	"github.com/pawl/pawl/pgxstore"
	"github.com/pawl/pawl/sqlitestore"
)

// Database is an open pool with its store.
type Database struct {
	*sql.DB
	Store *pawl.Store[*sql.Tx]
}

// KindOf returns "postgres", "mysql" or "sqlite" for a URL, or "" for any other.
func KindOf(url string) string {
	scheme, _, _ := strings.Cut(url, ":")
	return map[string]string{"postgres": "postgres", "postgresql": "postgres", "mysql": "mysql", "sqlite": "sqlite"}[scheme]
}

// slashInPassword matches a URL whose password would be taken for a port and a
// database's name, which errors quote.
var slashInPassword = regexp.MustCompile(`^\w+://[^/?]*/[^?]*@`)

// OpenDatabase opens a postgres://, mysql:// or sqlite: URL. It does not
// connect, and its errors never quote the URL.
func OpenDatabase(url string) (*Database, error) {
	if KindOf(url) != "sqlite" && slashInPassword.MatchString(url) {
		return nil, errors.New("the database URL has an @ after a /: percent-encode the special characters of the password")
	}
	switch KindOf(url) {
	case "postgres":
		config, err := pgx.ParseConfig(url)
		if err != nil {
			return nil, errors.New("the PostgreSQL URL is malformed: check its port and options, and percent-encode the special characters of the password")
		}
		db := stdlib.OpenDB(*config)
		db.SetMaxIdleConns(16)
		return &Database{db, pgxstore.NewSQL(db)}, nil
	case "mysql":
		db, err := mysqlstore.Open(url)
		if err != nil {
			return nil, err
		}
		return &Database{db, mysqlstore.New(db)}, nil
	case "sqlite":
		db, err := sqlitestore.Open(url)
		if err != nil {
			return nil, err
		}
		return &Database{db, sqlitestore.New(db)}, nil
	}
	return nil, errors.New("the database URL must start with postgres://, mysql:// or sqlite:FILE")
}

// Security is how to reach a broker that wants TLS or SASL.
type Security struct {
	// TLS is implied by any of the files.
	TLS                       bool
	CAFile, CertFile, KeyFile string
	// Mechanism is plain, scram-sha-256 or scram-sha-512, in any case.
	Mechanism, User, Password string
}

// Options returns the client options.
func (s Security) Options() ([]kgo.Opt, error) {
	var options []kgo.Opt
	if s.TLS || s.CAFile != "" || s.CertFile != "" || s.KeyFile != "" {
		config, err := s.tlsConfig()
		if err != nil {
			return nil, err
		}
		options = append(options, kgo.DialTLSConfig(config))
	}
	if s.Mechanism == "" && s.User == "" {
		return options, nil
	}
	if s.User == "" || s.Password == "" {
		return nil, errors.New("SASL needs a user and a password")
	}
	salted := scram.Auth{User: s.User, Pass: s.Password}
	switch strings.ToLower(s.Mechanism) {
	case "plain":
		return append(options, kgo.SASL(plain.Auth{User: s.User, Pass: s.Password}.AsMechanism())), nil
	case "scram-sha-256":
		return append(options, kgo.SASL(salted.AsSha256Mechanism())), nil
	case "scram-sha-512":
		return append(options, kgo.SASL(salted.AsSha512Mechanism())), nil
	}
	return nil, fmt.Errorf("the SASL mechanism is %q; it must be plain, scram-sha-256 or scram-sha-512", s.Mechanism)
}

func (s Security) tlsConfig() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if s.CAFile != "" {
		pem, err := os.ReadFile(s.CAFile)
		if err != nil {
			return nil, fmt.Errorf("reading the CA: %w", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("%s holds no PEM certificate", s.CAFile)
		}
	}
	if s.CertFile != "" || s.KeyFile != "" {
		pair, err := tls.LoadX509KeyPair(s.CertFile, s.KeyFile)
		if err != nil {
			return nil, fmt.Errorf("reading the client's certificate and key: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}
