// Package clients holds the Go, TypeScript and Python clients to one list of
// scenarios, against real brokers. It needs the build tag clients, and the tools
// that clients/check installs.
package clients
