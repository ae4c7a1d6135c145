// Package cluster tests --cluster from outside: broker processes, a NATS cluster and real sockets.
// The tests send signals, so they run on Unix only.
package cluster
