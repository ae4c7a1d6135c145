package transport

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/wsbroker/wsbroker/frames"
)

func fromClient(text string) []byte { return frames.Masked(frames.TextFrame([]byte(text))) }

func TestEchoOfEverySize(t *testing.T) {
	everyWay(t, func(r rig) {
		_, p := r.open(r.transport(Config{}), Options{}, echo)
		for _, size := range []int{0, 1, 125, 126, 65535, 65536, 1 << 20} {
			r.check(p.send(strings.Repeat("é", size/2)))
			r.expect(p, strings.Repeat("é", size/2))
		}
	})
}

func TestBytesReadWithTheHandshakeComeFirst(t *testing.T) {
	everyWay(t, func(r rig) {
		server, client := r.pair()
		_, err := client.Write(slices.Concat(fromClient("one"), fromClient("two")))
		r.check(err)
		early := make([]byte, 4) // TLS keeps the rest of the record
		n, err := server.Read(early)
		r.check(err)
		s := r.adopt(r.transport(Config{}), server, Options{Early: early[:n]})
		for _, want := range []string{"one", "two"} {
			if got := await(r, s.frames, want); got != want {
				r.Fatalf("got %q, want %q", got, want)
			}
		}
	})
}

func TestPauseHoldsFramesAndTheirEndInOrder(t *testing.T) {
	everyWay(t, func(r rig) {
		s, p := r.open(r.transport(Config{}), Options{}, func(s *recorder) {
			s.onFrame = func(_ frames.Kind, payload []byte) {
				s.Pause()
				s.frames <- string(payload)
			}
		})
		var input []byte
		for i := range 200 {
			input = append(input, fromClient(fmt.Sprintf("%0200d", i))...)
		}
		_, err := p.Write(input)
		r.check(err)
		r.check(p.tcp().CloseWrite())
		for i := range 200 {
			if got := await(r, s.frames, "a frame"); got != fmt.Sprintf("%0200d", i) || len(s.frames)+len(s.ended) > 0 {
				r.Fatalf("frame %d is %q, with %d more and %d ends", i, got, len(s.frames), len(s.ended))
			}
			s.Resume()
		}
		if reason := await(r, s.ended, "the end"); reason != frames.CloseLost {
			r.Fatal(reason)
		}
	})
}

func TestAResetIsReportedWhilePaused(t *testing.T) {
	everyWay(t, func(r rig) {
		if r.mode == Portable {
			r.Skip("noticed by the next read or write")
		}
		s, p := r.open(r.transport(Config{}), Options{}, func(s *recorder) { s.Pause() })
		r.check(p.send("unread"))
		r.check(p.tcp().SetLinger(0))
		r.check(p.tcp().Close())
		if reason := await(r, s.ended, "the end"); reason != frames.CloseLost || len(s.frames) > 0 {
			r.Fatal(reason, len(s.frames))
		}
	})
}

func TestHalfAMessageTimesOut(t *testing.T) {
	everyWay(t, func(r rig) {
		transport := r.transport(Config{Limits: Limits{MessageTimeout: 50 * time.Millisecond}})
		_, quiet := r.open(transport, Options{}, echo)
		_, p := r.open(transport, Options{}, echo)
		_, err := p.Write(fromClient("never whole")[:9])
		r.check(err)
		r.expectClose(p, frames.CloseIdle.Code)
		r.check(quiet.send("still here"))
		r.expect(quiet, "still here")
	})
}

func TestADeadlineComesOnceAndNeverEarly(t *testing.T) {
	everyWay(t, func(r rig) {
		transport := r.transport(Config{Loops: 1})
		cancelled, _ := r.open(transport, Options{})
		cancelled.SetDeadline(time.Now().Add(time.Hour))
		cancelled.SetDeadline(time.Time{})
		s, _ := r.open(transport, Options{})
		for range 3 {
			at := time.Now().Add(20 * time.Millisecond)
			s.SetDeadline(at.Add(time.Hour))
			s.SetDeadline(at)
			if came := await(r, s.deadlines, "the deadline"); came.Before(at) {
				r.Fatalf("%v early", at.Sub(came))
			}
		}
		if n := len(s.deadlines) + len(cancelled.deadlines); n > 0 {
			r.Fatalf("%d deadlines too many", n)
		}
	})
}

func TestAClientTransportTalksToAServerOne(t *testing.T) {
	everyWay(t, func(r rig) {
		serverEnd, clientEnd := r.pair()
		server := r.adopt(r.transport(Config{}), serverEnd, Options{}, echo)
		client := r.adopt(r.transport(Config{Client: true}), clientEnd, Options{}, func(s *recorder) { s.onEnd = s.End })
		long := strings.Repeat("long", 200_000)
		client.Put(fromClient(long))
		client.Flush()
		if got := await(r, client.frames, "the echo"); got != long {
			r.Fatalf("got %d bytes back", len(got))
		}
		server.End(frames.CloseSlow)
		if reason := await(r, client.ended, "the close"); reason != frames.CloseSlow {
			r.Fatal(reason)
		}
		await(r, server.gone, "the server's end")
		await(r, client.gone, "the client's end")
	})
}
