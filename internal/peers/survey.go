package peers

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
)

const (
	// surveyTimeout is how long a survey waits for a replica that is present.
	surveyTimeout = time.Second
	// moreHeader marks each part of an answer but the last, where the whole would pass the server's max_payload.
	moreHeader = "Wsbroker-More"
	// headerRoom is what a part leaves of max_payload for its headers.
	headerRoom = 512
)

// A Survey puts one kind of question to every replica. Answers travel as JSON.
type Survey[Answer any] struct {
	group   *Group
	subject string
	answer  func(question string) Answer
}

func (g *Group) surveySubject(name string) string { return g.Subject("survey." + name) }

// NewSurvey answers the other replicas until the Group's Conn closes. answer must be safe for concurrent use.
func NewSurvey[Answer any](g *Group, name string, answer func(question string) Answer) (*Survey[Answer], error) {
	s := &Survey[Answer]{g, g.surveySubject(name), answer}
	if g.options.Conn == nil {
		return s, nil
	}
	_, err := g.options.Conn.Subscribe(s.subject, func(msg *nats.Msg) {
		if msg.Header.Get(probeHeader) == "" && msg.Header.Get(replicaHeader) != g.Name() {
			_ = s.respond(msg) // the asker lists the replicas that it does not hear from
		}
	})
	return s, err
}

func (s *Survey[Answer]) respond(question *nats.Msg) error {
	body, err := json.Marshal(s.answer(string(question.Data)))
	if err != nil {
		return err
	}
	nc, err := s.group.options.Conn.Link()
	if err != nil {
		return err
	}
	for part := range slices.Chunk(body, max(int(nc.MaxPayload())-headerRoom, 1)) {
		reply := &nats.Msg{Subject: question.Reply, Data: part, Header: nats.Header{replicaHeader: {s.group.Name()}}}
		if body = body[len(part):]; len(body) > 0 {
			reply.Header.Set(moreHeader, "1")
		}
		if err := nc.PublishMsg(reply); err != nil {
			return err
		}
	}
	return nil
}

// Ask returns the answers, this replica's first, as soon as every replica that is present has given one, or after a second.
// silent is the names of those that have not. It leaves out the Group's Missing, which nobody waits for.
func (s *Survey[Answer]) Ask(ctx context.Context, question string) (answers []Answer, silent []string) {
	awaited := map[string]bool{}
	for _, p := range s.group.Present() {
		awaited[p.Name] = true
	}
	var inbox *nats.Subscription
	if s.group.options.Conn != nil {
		inbox, _ = s.send(question) // without a link, every peer is silent
	}
	answers = []Answer{s.answer(question)}
	if inbox != nil {
		answers = append(answers, s.collect(ctx, inbox, awaited)...)
		_ = inbox.Unsubscribe()
	}
	return answers, slices.Sorted(maps.Keys(awaited))
}

func (s *Survey[Answer]) send(question string) (*nats.Subscription, error) {
	nc, err := s.group.options.Conn.Link()
	if err != nil {
		return nil, err
	}
	inbox, err := nc.SubscribeSync(nc.NewInbox())
	if err != nil {
		return nil, err
	}
	err = nc.PublishMsg(&nats.Msg{Subject: s.subject, Reply: inbox.Subject, Data: []byte(question), Header: nats.Header{replicaHeader: {s.group.Name()}}})
	if err != nil {
		_ = inbox.Unsubscribe()
		return nil, err
	}
	return inbox, nil
}

// collect strikes each replica that answers off awaited.
func (s *Survey[Answer]) collect(ctx context.Context, inbox *nats.Subscription, awaited map[string]bool) (answers []Answer) {
	forAwaited, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	forUncounted, cancel := context.WithTimeout(ctx, discovery)
	defer cancel()
	parts := map[string][]byte{}
	for uncounted := s.group.uncounted(); uncounted || len(awaited) > 0; {
		wait := forAwaited
		if len(awaited) == 0 {
			wait = forUncounted
		}
		msg, err := inbox.NextMsgWithContext(wait)
		if err != nil {
			break
		}
		from := msg.Header.Get(replicaHeader)
		parts[from] = append(parts[from], msg.Data...)
		if msg.Header.Get(moreHeader) != "" {
			continue
		}
		var answer Answer
		if json.Unmarshal(parts[from], &answer) == nil {
			answers = append(answers, answer)
			delete(awaited, from)
		}
		delete(parts, from)
	}
	return answers
}
