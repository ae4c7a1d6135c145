package specs

import (
	"encoding/json"
	"path"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/wsbroker/wsbroker/internal/brokertest"
)

type asyncOutline struct {
	Operations map[string]struct {
		Action   string
		Messages []reference
	}
	Components struct {
		Messages map[string]struct {
			Examples []struct{ Payload json.RawMessage }
			Payload  struct {
				Properties map[string]struct{ OneOf []struct{ Const string } }
			}
		}
	}
}

type reference struct {
	Ref string `json:"$ref"`
}

// asyncAPI expects to see every field of every message, and every error code.
type asyncAPI struct {
	*document
	fromClient map[string]bool
}

func loadAsyncAPI(t *testing.T) asyncAPI {
	d, outline := load[asyncOutline](t, "asyncapi.yaml", jsonschema.Draft7)
	spec := asyncAPI{d, map[string]bool{}}
	for _, operation := range outline.Operations {
		for _, message := range operation.Messages {
			spec.fromClient[path.Base(message.Ref)] = operation.Action == "receive"
		}
	}
	for op, message := range outline.Components.Messages {
		for field := range message.Payload.Properties {
			d.unseen[op+"."+field] = true
		}
		for _, code := range message.Payload.Properties["code"].OneOf {
			d.unseen[code.Const] = true
		}
		for _, example := range message.Examples {
			d.validate(payloadOf(op), string(example.Payload))
		}
	}
	return spec
}

func payloadOf(op string) string { return pointer("#/components/messages", op, "payload") }

func (a asyncAPI) check(text string, fromClient bool) {
	a.t.Helper()
	frame := brokertest.Decode[brokertest.Frame](a.t, text)
	if a.fromClient[frame.Op] != fromClient {
		a.t.Errorf("%s is documented as going the other way", frame.Op)
	}
	a.validate(payloadOf(frame.Op), text)
	a.tick(frame.Code)
	for field := range brokertest.Decode[map[string]json.RawMessage](a.t, text) {
		a.tick(frame.Op + "." + field)
	}
}

// exchange sends a frame that the document allows, and expects answers by their op or error code.
func (a asyncAPI) exchange(s *brokertest.Socket, frame string, answers ...string) {
	a.t.Helper()
	a.check(frame, true)
	s.Send(frame)
	a.expect(s, answers...)
}

func (a asyncAPI) expect(s *brokertest.Socket, answers ...string) {
	a.t.Helper()
	for _, want := range answers {
		got := s.Next()
		if a.check(got.Text, false); got.Op != want && got.Code != want {
			a.t.Fatalf("got %s, want %s", got.Text, want)
		}
	}
}
