package budget

import "github.com/nats-io/nats.go"

// NATSLink is a Link over core NATS.
type NATSLink struct {
	Conn    *nats.Conn
	Network string
}

func (l NATSLink) subject() string { return "wsbroker." + l.Network + ".budgets" }

// Send fails while the connection is down, so that no debit waits in a buffer to arrive stale.
func (l NATSLink) Send(data []byte) error {
	if !l.Conn.IsConnected() {
		return nats.ErrDisconnected
	}
	return l.Conn.Publish(l.subject(), data)
}

// Listen implements Link.
func (l NATSLink) Listen(receive func([]byte)) (stop func(), err error) {
	sub, err := l.Conn.Subscribe(l.subject(), func(m *nats.Msg) { receive(m.Data) })
	return func() { _ = sub.Unsubscribe() }, err
}
