package main

import (
	"context"
	_ "embed"
	"fmt"
	"net"
	"strings"

	"github.com/wsbroker/wsbroker/internal/load"
)

// A server is one running server under test.
type server struct {
	target load.Target
	pid    int
	stop   func()
	// broker is nil for a peer.
	broker *load.Child
}

// A contender is a server that can be measured.
type contender struct {
	title string
	start func(*lab, context.Context) (*server, error)
	// guess is where to start each search, in deliveries a second. A poor guess costs only time.
	guess map[string]float64
}

var contenders = map[string]contender{
	"wsbroker":   {"wsbroker", (*lab).startDefaultBroker, map[string]float64{"firehose": 10e6, "mix": 7e6}},
	"bun":        {"Bun " + bunVersion, (*lab).startBun, map[string]float64{"firehose": 2.5e6, "mix": 1.5e6}},
	"centrifugo": {"Centrifugo " + centrifugoVersion, (*lab).startCentrifugo, map[string]float64{"firehose": 250e3, "mix": 40e3}},
	"nats":       {"nats-server " + natsVersion, (*lab).startNATSPeer, map[string]float64{"firehose": 500e3, "mix": 150e3}},
}

const subjectPrefix = "md.trades."

func newServer(pid int, stop func(), url string, dialect load.Dialect, nats string) *server {
	return &server{pid: pid, stop: stop, target: load.Target{
		URLs: []string{url}, Dialect: dialect, Sources: load.LoopbackSources(), NATS: nats, Subject: subjectPrefix,
		Usage: func(context.Context) (load.Usage, error) { return processUsage(pid) },
	}}
}

func (l *lab) newPeer(p *process, url string, dialect load.Dialect) *server {
	s := newServer(p.cmd.Process.Pid, p.stop, url, dialect, l.feedURL)
	s.target.Lossy = true
	return s
}

func (l *lab) startDefaultBroker(ctx context.Context) (*server, error) {
	return l.startBroker(ctx, l.ServerCPU, l.feedURL)
}

func (l *lab) startBroker(ctx context.Context, cpus, nats string, flags ...string) (*server, error) {
	child, err := load.StartChild(ctx, []string{"taskset", "-c", cpus, l.wsbrokerPath()}, append(flags, "--nats", nats)...)
	if err != nil {
		return nil, err
	}
	s := newServer(child.PID(), child.Stop, "ws://"+child.Listen+"/ws", &load.Native{Admins: []string{child.Admin}, Secret: child.Secret}, nats)
	s.broker = child
	return s, nil
}

//go:embed relay.js
var relayScript string

func (l *lab) startBun(ctx context.Context) (*server, error) {
	addresses, err := freeAddresses(1)
	if err != nil {
		return nil, err
	}
	script, err := l.write(".js", relayScript)
	if err != nil {
		return nil, err
	}
	p, err := l.start(ctx, l.ServerCPU, addresses[0], l.bunPath(), script, addresses[0], strings.TrimPrefix(l.feedURL, "nats://"))
	if err != nil {
		return nil, err
	}
	return l.newPeer(p, "ws://"+addresses[0]+"/ws", &load.Native{}), nil
}

const centrifugoConfig = `
http_server: {address: 127.0.0.1, port: %s}
log: {level: error}
usage_stats: {disabled: true}
http_api: {disabled: true}
client: {allow_anonymous_connect_without_token: true}
channel:
  without_namespace: {allow_subscribe_for_client: true, allow_subscribe_for_anonymous: true}
websocket: {use_write_buffer_pool: true}
broker:
  enabled: true
  type: nats
  nats:
    url: %s
    raw_mode: {enabled: true, prefix: %s}
`

func (l *lab) startCentrifugo(ctx context.Context) (*server, error) {
	addresses, err := freeAddresses(1)
	if err != nil {
		return nil, err
	}
	_, port, _ := net.SplitHostPort(addresses[0])
	config, err := l.write(".yaml", fmt.Sprintf(centrifugoConfig, port, l.feedURL, subjectPrefix))
	if err != nil {
		return nil, err
	}
	p, err := l.start(ctx, l.ServerCPU, addresses[0], l.centrifugoPath(), "--config", config)
	if err != nil {
		return nil, err
	}
	return l.newPeer(p, "ws://"+addresses[0]+"/connection/websocket", centrifugoDialect{}), nil
}

// startNATSPeer makes nats-server a leaf of the feed, so that it gets events over one link as the others do.
func (l *lab) startNATSPeer(ctx context.Context) (*server, error) {
	addresses, err := freeAddresses(2)
	if err != nil {
		return nil, err
	}
	p, err := l.startNATS(ctx, l.ServerCPU, addresses[0], fmt.Sprintf(
		"websocket { listen: %q, no_tls: true }\nleafnodes { remotes: [{url: %q, compression: off}] }", addresses[1], l.leafURL))
	if err != nil {
		return nil, err
	}
	return l.newPeer(p, "ws://"+addresses[1]+"/", natsDialect{}), nil
}
