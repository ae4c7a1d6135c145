package peers

import (
	"github.com/nats-io/nats.go"

	"github.com/wsbroker/wsbroker/internal/bus"
)

// A Topic carries messages to every replica, the sender too, or loses them.
type Topic struct {
	conn    *bus.Conn
	subject string
}

// Topic returns a topic of the network. It takes a Conn, so that a busy one can have its own.
func (g *Group) Topic(name string, conn *bus.Conn) Topic { return Topic{conn, g.Subject(name)} }

// Send fails while the connection is down, so that nothing waits in a buffer to arrive stale.
func (t Topic) Send(data []byte) error { return t.conn.Publish(t.subject, data) }

// Listen calls receive with one message at a time, until stop is called.
func (t Topic) Listen(receive func(data []byte)) (stop func(), err error) {
	sub, err := t.conn.Subscribe(t.subject, func(msg *nats.Msg) { receive(msg.Data) })
	if err != nil {
		return nil, err
	}
	return func() { _ = sub.Unsubscribe() }, nil
}
