package sessions

import (
	"context"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/wsbroker/wsbroker/internal/brokertest"
)

// feed publishes on a subject until the test ends.
func feed(t *testing.T, b *brokertest.Broker, subject string) {
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	t.Cleanup(func() { stop(); running.Wait() })
	running.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(200 * time.Microsecond) {
			b.Publish(subject, "1")
		}
	})
}

// skipEvents returns the next frame that is no event.
func skipEvents(s *brokertest.Socket) brokertest.Frame {
	for {
		if frame := s.Next(); frame.Op != "event" {
			return frame
		}
	}
}

func TestWhatIsNoLongerAllowedEndsWithNoEventAfterIt(t *testing.T) {
	t.Parallel()
	const channels = "channels: {paid: {scope: market, requires: data, tiers: [Pro], wildcard: 2}}\n"
	patch := func(body string) func(*brokertest.Broker, brokertest.Key) {
		return func(b *brokertest.Broker, key brokertest.Key) {
			b.MustAdmin(http.MethodPatch, "/admin/keys/"+key.ID, body)
		}
	}
	const paid, fills = `"channel":"paid","market":"A"`, `"channel":"fills","account":"sub1"`
	for name, test := range map[string]struct {
		stream, subject string
		change          func(*brokertest.Broker, brokertest.Key)
	}{
		"permissions": {paid, "md.paid.A", patch(`{"permissions":[]}`)},
		"wildcard":    {`"channel":"paid","market":"*"`, "md.paid.A", patch(`{"permissions":[]}`)},
		"accounts":    {fills, "acct.fills.sub1", patch(`{"accounts":["sub2"]}`)},
		"tier": {paid, "md.paid.A", func(b *brokertest.Broker, _ brokertest.Key) {
			b.MustAdmin(http.MethodPut, "/admin/tiers", `{"address":"desk","tier":"MarketMaker"}`)
		}},
		"reload": {paid, "md.paid.A", func(b *brokertest.Broker, _ brokertest.Key) {
			b.Reload(strings.Replace(channels, "data", "gold", 1))
		}},
		"ban": {fills, "acct.fills.sub1", func(b *brokertest.Broker, _ brokertest.Key) {
			b.MustAdmin(http.MethodPut, "/admin/bans/sub1", "")
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := brokertest.Start(t, channels)
			key := newKey(b, `"account":"desk","permissions":["data"],"accounts":["sub1"]`)
			s, subscribe := b.Open(b.KeyToken(key)), `{"op":"subscribe",`+test.stream+`}`
			s.Subscribe("engine", "")
			s.Send(subscribe)
			s.Expect("subscribed")
			feed(t, b, test.subject)
			s.Expect("event")

			test.change(b, key)
			ended := skipEvents(s)
			equal(t, ended.Op+" "+ended.Reason, "unsubscribed forbidden")
			b.Settle()
			equal(t, outline(answers(s, subscribe)), "forbidden")
			brokertest.Eventually(t, "the ceiling's room", func() bool { return holds(b, "desk") == "1/1" })
		})
	}
}

func TestASubscribeThatRacesARevocationDoesNotOutliveIt(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, venue)
	key := newKey(b, `"account":"desk"`)
	s := b.Open(b.KeyToken(key))
	feed(t, b, "md.paid.A")
	for round := range 100 {
		b.MustAdmin(http.MethodPatch, "/admin/keys/"+key.ID, `{"permissions":["data"]}`)
		var revoking sync.WaitGroup
		revoking.Go(func() { b.MustAdmin(http.MethodPatch, "/admin/keys/"+key.ID, `{"permissions":[]}`) })
		// Subscribes go on until one is refused, so some are under way when the change lands.
		held := false
		for refused := false; !refused; {
			for _, frame := range answers(s, `{"op":"subscribe","channel":"paid","market":"A"}`) {
				held, refused = follow(t, held, frame), refused || frame.Code == "forbidden"
			}
		}
		revoking.Wait()
		for _, frame := range untilPong(s) {
			held = follow(t, held, frame)
		}
		if held {
			t.Fatalf("round %d: the subscription outlived its permission", round)
		}
	}
}

// follow returns whether a subscription is held after a frame.
func follow(t *testing.T, held bool, frame brokertest.Frame) bool {
	t.Helper()
	if frame.Op == "event" && !held {
		t.Fatalf("%s came with no subscription", frame.Text)
	}
	return frame.Op == "subscribed" || held && frame.Op != "unsubscribed"
}

func TestCommandsFollowAKeysListsAndABan(t *testing.T) {
	t.Parallel()
	b := brokertest.Start(t, venue)
	startBackend(b)
	key := newKey(b, `"account":"desk"`)
	s, forSub := b.Open(b.KeyToken(key)), `{"op":"request","method":"order.place","account":"sub1"}`
	equal(t, outline(ask(s, forSub)), "forbidden")
	b.MustAdmin(http.MethodPatch, "/admin/keys/"+key.ID, `{"permissions":["trade"],"accounts":["sub1"]}`)
	equal(t, outline(ask(s, forSub)), "response:sub1")
	b.MustAdmin(http.MethodPut, "/admin/bans/sub1", "")
	equal(t, outline(ask(s, forSub)), "forbidden")
	equal(t, outline(ask(s, order)), "response")
	b.MustAdmin(http.MethodPatch, "/admin/keys/"+key.ID, `{"permissions":[]}`)
	equal(t, outline(ask(s, order)), "forbidden")
}
