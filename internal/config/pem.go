package config

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
)

// Load reads the pair's files as ReadText does.
func (k KeyPair) Load() (tls.Certificate, error) {
	cert, err := ReadText(k.Cert)
	if err != nil {
		return tls.Certificate{}, err
	}
	key, err := ReadText(k.Key)
	if err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair(cert, key)
}

// ReadRoots reads a file of PEM certificates as ReadText does.
func ReadRoots(path string) (*x509.CertPool, error) {
	text, err := ReadText(path)
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(text) {
		return nil, fmt.Errorf("%s holds no PEM certificate", path)
	}
	return roots, nil
}
