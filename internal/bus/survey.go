package bus

import (
	"context"
	"encoding/json"
	"time"

	"github.com/nats-io/nats.go"
)

// surveyWindow is how long answers are collected. Nobody knows how many replicas there are to wait for.
const surveyWindow = 300 * time.Millisecond

// A Survey puts one kind of question to every replica of a network.
type Survey[Answer any] struct {
	nc      *nats.Conn // nil for a single process
	subject string
	answer  func(question string) Answer
}

// NewSurvey answers the other replicas until nc closes. With a nil nc there are none.
func NewSurvey[Answer any](nc *nats.Conn, network, name string, answer func(question string) Answer) (*Survey[Answer], error) {
	s := &Survey[Answer]{nc, "wsbroker." + network + ".survey." + name, answer}
	if nc == nil {
		return s, nil
	}
	_, err := nc.Subscribe(s.subject, func(msg *nats.Msg) {
		if body, err := json.Marshal(answer(string(msg.Data))); err == nil {
			_ = msg.Respond(body) // the asker shows the replicas that it hears from
		}
	})
	return s, err
}

// Ask returns the answers that came in time, or only this replica's if NATS is unreachable.
func (s *Survey[Answer]) Ask(ctx context.Context, question string) []Answer {
	var answers []Answer
	if s.nc != nil {
		answers = s.collect(ctx, question)
	}
	if len(answers) == 0 {
		return []Answer{s.answer(question)}
	}
	return answers
}

func (s *Survey[Answer]) collect(ctx context.Context, question string) (answers []Answer) {
	inbox, err := s.nc.SubscribeSync(s.nc.NewInbox())
	if err != nil {
		return nil
	}
	defer func() { _ = inbox.Unsubscribe() }()
	if s.nc.PublishRequest(s.subject, inbox.Subject, []byte(question)) != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, surveyWindow)
	defer cancel()
	for {
		msg, err := inbox.NextMsgWithContext(ctx)
		if err != nil {
			return answers
		}
		var answer Answer
		if json.Unmarshal(msg.Data, &answer) == nil {
			answers = append(answers, answer)
		}
	}
}
