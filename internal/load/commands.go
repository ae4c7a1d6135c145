package load

import (
	"cmp"
	"encoding/json"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/wsbroker/wsbroker/frames"
)

// Commands is what became of the commands that clients sent.
type Commands struct {
	Sent     uint64  `json:"sent"`
	Answered uint64  `json:"answered"`
	Errors   Reasons `json:"errors,omitempty"`
	// Unanswered counts those that the frame rate dropped, or whose socket the server closed.
	Unanswered uint64 `json:"unanswered"`
	// RoundTrip is the time from when a command was due to when its response was read.
	RoundTrip Latency `json:"round_trip"`
}

type commandTally struct {
	sent, unanswered uint64
	errors           Reasons
	roundTrip        histogram
}

func (t *commandTally) add(other *commandTally) {
	t.sent += other.sent
	t.unanswered += other.unanswered
	t.errors.add(other.errors)
	t.roundTrip.add(&other.roundTrip)
}

// result is nil if no command was sent.
func (t *commandTally) result() *Commands {
	if t.sent == 0 {
		return nil
	}
	return &Commands{t.sent, t.roundTrip.count(), t.errors, t.unanswered, t.roundTrip.latency()}
}

// commandSchedule has a group's clients send a command in turn.
func (f *Fleet) commandSchedule(clients []*Client, command Command) schedule {
	turn := 0
	return schedule{rate: float64(command.Rate) * float64(len(clients)), act: func(due time.Time) error {
		c := clients[turn%len(clients)]
		turn++
		c.reader.mu.Lock()
		defer c.reader.mu.Unlock()
		return c.request(command, f.clock.at(due))
	}}
}

// request sends a command, unless the client is between sockets. Its id is when it was due, so the answer times itself.
func (c *Client) request(command Command, due micros) error {
	if c.socket == nil || c.joining != nil {
		return nil
	}
	params := command.Params
	if strings.Contains(params, marketVariable) {
		market, _ := json.Marshal(c.anyMarket())
		params = strings.ReplaceAll(params, marketVariable, string(market[1:len(market)-1]))
	}
	message, err := json.Marshal(frames.Request{
		Op: frames.OpRequest, ID: strconv.AppendUint(nil, uint64(due), 10), Method: command.Method, Params: json.RawMessage(params),
	})
	if err != nil {
		return err
	}
	c.tally.commands.sent++
	c.inFlight++
	c.Send(message)
	return nil
}

// anyMarket is one that the client holds, or is empty if it holds none.
func (c *Client) anyMarket() string {
	start := rand.IntN(max(len(c.subs), 1))
	for i := range c.subs {
		if market := c.fleet.catalog.streams[c.subs[(start+i)%len(c.subs)].stream].Market; market != "" {
			return market
		}
	}
	return ""
}

// answered takes the response to a command, or its error.
func (c *Client) answered(m *frames.ServerMessage) {
	due, err := strconv.ParseUint(string(m.ID), 10, 32)
	if err != nil {
		c.Malformed()
		return
	}
	if c.inFlight == 0 {
		return // it was written off at the end of the last run
	}
	if c.inFlight--; m.Op == frames.OpError {
		c.tally.commands.errors.count(string(m.Code), 1)
	} else {
		c.tally.commands.roundTrip.record(c.now-micros(due), 1)
	}
}

// serveCommands stands in for the venue's backend, if the traffic asks for that. It answers only this fleet's accounts.
func (f *Fleet) serveCommands(conn *nats.Conn) error {
	backend := f.traffic.Backend
	if backend == nil {
		return nil
	}
	_, err := conn.Subscribe(cmp.Or(f.target.Subjects.Command, "cmd")+".>", func(request *nats.Msg) {
		if strings.HasPrefix(request.Header.Get("Wsbroker-Account"), f.accountPrefix()) {
			time.AfterFunc(backend.Delay, func() { _ = request.Respond([]byte(`{"ok":true}`)) })
		}
	})
	return err
}
