// Package command charges a socket's commands and forwards them to the venue's
// backend by NATS request-reply. It never sends a command twice.
package command

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"strconv"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/nats-io/nats.go"

	"github.com/wsbroker/wsbroker/frames"
	"github.com/wsbroker/wsbroker/internal/budget"
	"github.com/wsbroker/wsbroker/internal/bus"
	"github.com/wsbroker/wsbroker/internal/config"
	"github.com/wsbroker/wsbroker/internal/policy"
)

// SurchargeHeader is what a reply adds to its command's price. It is read in any letter case.
const SurchargeHeader = "Wsbroker-Surcharge"

// flushTimeout bounds the wait for NATS to confirm that it has a socket's last commands.
const flushTimeout = time.Second

// Why a command was held back.
var (
	errLinkDown = errors.New("the link to the backend is down")
	errStopped  = errors.New("the socket is closing")
	errNotLive  = errors.New("the armed session has ended, or this replica is not sure of its lease")
)

// A Reply delivers a command's outcome: a result, or a refusal. It must not block.
type Reply func(answer frames.Answer, result json.RawMessage, refusal *frames.Error)

// A Forwarder carries the commands of every socket. It is safe for concurrent use.
type Forwarder struct {
	conn    *bus.Conn
	meter   *budget.Meter
	inbox   string
	replies *bus.Subscription

	mu      sync.Mutex
	pending map[string]*call // by reply subject
	last    uint64
}

// A call is a command that has been charged, and not yet answered.
type call struct {
	method   *policy.Method
	caller   budget.Caller
	answer   frames.Answer
	pipeline *Pipeline
	reply    Reply
	timeout  *time.Timer
	charge   *budget.Pending // nil unless other replicas must confirm it
	hold     *budget.Hold    // its place in budgets of commands in flight
}

// end gives back the call's places.
func (c *call) end() {
	c.pipeline.leave(c.method.Lane)
	c.hold.Release()
}

// New listens for replies. conn must have no reconnect buffer, which could
// deliver an order long after its client was told of the timeout.
func New(conn *bus.Conn, meter *budget.Meter) (*Forwarder, error) {
	f := &Forwarder{conn: conn, meter: meter, inbox: conn.NewInbox() + ".", pending: map[string]*call{}}
	var err error
	f.replies, err = conn.Subscribe(f.inbox+"*", f.receive)
	return f, err
}

// Close stops listening. Commands that are unanswered stay so.
func (f *Forwarder) Close() {
	_ = f.replies.Unsubscribe()
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, c := range f.pending {
		c.timeout.Stop()
	}
	clear(f.pending)
}

// Forward handles an authenticated socket's request, and does not wait for the
// backend or for other replicas. It calls reply once, now or from another goroutine.
func (f *Forwarder) Forward(settings *config.Config, pipeline *Pipeline, sender Sender, request frames.Request, reply Reply) {
	c := &call{caller: sender.Caller, answer: request.Answer(), pipeline: pipeline, reply: reply}
	if refusal := f.admit(settings, c, request); refusal != nil {
		reply(c.answer, nil, refusal)
		return
	}
	message := &nats.Msg{
		Subject: settings.Subjects.Command + "." + c.method.Name,
		Reply:   f.expect(c, settings.Backend.Timeout),
		Header:  sender.header(),
		Data:    request.Params,
	}
	deadline := time.Now().Add(settings.Backend.Timeout)
	pipeline.send(c.method.Lane, func() {
		// The charges of the commands behind this one are on their way too, so all wait for one round trip.
		if c.charge != nil {
			if refusal := c.charge.Settle().Annotate(new(frames.Answer)); refusal != nil {
				f.fail(message.Reply, refusal)
				return
			}
		}
		if time.Now().After(deadline) {
			return
		}
		if err := pipeline.pass(func() error { return f.publish(message, sender.Guard) }); err != nil {
			f.fail(message.Reply, frames.Errorf(frames.BackendUnavailable, "%v; the command was not executed", err))
		}
	})
}

// publish returns an error only if the command certainly did not leave.
func (f *Forwarder) publish(message *nats.Msg, guard func(send func()) bool) error {
	if !f.conn.IsConnected() {
		return errLinkDown
	}
	var err error
	send := func() { err = f.conn.PublishMsg(message) }
	if guard == nil {
		send()
	} else if !guard(send) {
		return errNotLive
	}
	if notSent(err) {
		return err
	}
	return nil
}

// Stop ends a socket's commands. Those that are still queued are refused. When it
// returns, NATS has every one that left, so nothing published later is ahead of them.
func (f *Forwarder) Stop(pipeline *Pipeline) {
	if pipeline.stop() && f.conn.IsConnected() {
		_ = f.conn.FlushTimeout(flushTimeout) // a link that is this slow must not hold the socket's slots
	}
}

// notSent reports an error that is raised before any byte is written. After any other, the outcome is unknown.
func notSent(err error) bool {
	return errors.Is(err, nats.ErrMaxPayload) || errors.Is(err, nats.ErrReconnectBufExceeded) || errors.Is(err, nats.ErrConnectionClosed)
}

// admit takes the call's place in its pipeline and its weight from the budgets, or neither.
func (f *Forwarder) admit(settings *config.Config, c *call, request frames.Request) *frames.Error {
	var declared bool
	if c.method, declared = settings.Method(request.Method); !declared {
		return frames.Errorf(frames.UnknownMethod, "there is no method %.64q", request.Method)
	}
	items, market, refusal := inspect(c.method, request.Params)
	if refusal != nil {
		return refusal
	}
	if market != "" && !settings.HasMarket(market) {
		return frames.Errorf(frames.UnknownMarket, "there is no market %q", market)
	}
	if err := c.method.CheckItems(items); err != nil {
		return frames.Errorf(frames.InvalidFrame, "%s holds %v", c.method.Name, err)
	}
	if !c.pipeline.enter(c.method.Lane, settings.Backend.InFlight) {
		return frames.Errorf(frames.CapacityExceeded, "%d commands like %s are still unanswered", settings.Backend.InFlight, c.method.Name)
	}
	c.caller.Market = market
	var result budget.Result
	result, c.charge = f.meter.Begin(time.Now(), &c.caller, c.method.Operation, items)
	c.hold = result.Hold
	if refusal = result.Annotate(&c.answer); refusal != nil {
		c.end()
	}
	return refusal
}

// expect registers a call, and returns the subject of its reply.
func (f *Forwarder) expect(c *call, timeout time.Duration) string {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.last++
	subject := f.inbox + strconv.FormatUint(f.last, 36)
	f.pending[subject] = c
	c.timeout = time.AfterFunc(timeout, func() {
		f.fail(subject, frames.Errorf(frames.BackendTimeout, "no reply in %s; the outcome is unknown", timeout))
	})
	return subject
}

// take ends a call. Of a reply, a second reply and the timeout, only the first gets it.
func (f *Forwarder) take(subject string) *call {
	f.mu.Lock()
	c := f.pending[subject]
	delete(f.pending, subject)
	f.mu.Unlock()
	if c != nil {
		c.timeout.Stop()
		c.end()
	}
	return c
}

func (f *Forwarder) fail(subject string, refusal *frames.Error) {
	if c := f.take(subject); c != nil {
		c.reply(c.answer, nil, refusal)
	}
}

func (f *Forwarder) receive(m *nats.Msg) {
	c := f.take(m.Subject)
	if c == nil {
		return
	}
	if tokens, whole := frames.ParseWhole(bus.Header(m, SurchargeHeader)); whole && tokens > 0 {
		_ = f.meter.Surcharge(time.Now(), &c.caller, c.method.Operation, int(tokens)).Annotate(&c.answer)
	}
	m.Data = bytes.TrimPrefix(m.Data, []byte("\ufeff")) // as some encoders begin UTF-8
	switch failure := bus.ServiceError(m); {
	case bus.NoResponders(m):
		c.reply(c.answer, nil, frames.Errorf(frames.BackendUnavailable, "nothing serves %s; the command was not executed", c.method.Name))
	case failure != "" || len(m.Data) > 0 && (!json.Valid(m.Data) || !utf8.Valid(m.Data)):
		c.reply(c.answer, nil, frames.Errorf(frames.BackendError, "%.256s", cmp.Or(failure, "the reply is not JSON; the outcome is unknown")))
	default:
		c.reply(c.answer, m.Data, nil)
	}
}
