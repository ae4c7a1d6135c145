package tokens

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"

	"github.com/golang-jwt/jwt/v5"

	"github.com/wsbroker/wsbroker/internal/config"
)

// readPEM returns every public key in a file.
func readPEM(file string) (keys []jwt.VerificationKey, err error) {
	text, err := config.ReadText(file)
	if err != nil {
		return nil, err
	}
	// Each block is decoded apart: pem.Decode passes over a damaged one, or two that were joined with no newline.
	begin := []byte("-----BEGIN ")
	for i, section := range bytes.Split(text, begin)[1:] {
		section = bytes.TrimRight(section, " \t\r\n\ufeff")
		block, _ := pem.Decode(slices.Concat(begin, section))
		if block == nil {
			return nil, fmt.Errorf("its PEM block %d is damaged, or has lost its line breaks", i+1)
		}
		key, err := parsePublicKey(block)
		if err != nil {
			return nil, err
		}
		keys = append(keys, key)
	}
	if len(keys) == 0 {
		return nil, errors.New("holds no PEM block")
	}
	return keys, nil
}

func parsePublicKey(block *pem.Block) (jwt.VerificationKey, error) {
	switch block.Type {
	case "PUBLIC KEY":
		return x509.ParsePKIXPublicKey(block.Bytes)
	case "RSA PUBLIC KEY":
		return x509.ParsePKCS1PublicKey(block.Bytes)
	case "CERTIFICATE":
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, err
		}
		return certificate.PublicKey, nil
	default:
		return nil, fmt.Errorf("holds a %s, not a public key or a certificate", block.Type)
	}
}
