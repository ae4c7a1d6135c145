package conn

import (
	"bytes"
	"errors"
	"io"
	"os"
	"time"

	"github.com/wsbroker/wsbroker/frames"
)

// await is all that an idle socket runs. It is a fresh goroutine each time,
// whose stack is still the smallest there is, and it holds no buffer.
func (s *socket) await() {
	n, err := s.out.link.conn.Read(s.firstByte[:])
	if n == 0 && err != nil {
		s.lost()
		return
	}
	s.serve(s.firstByte[:n])
}

// serve handles input until there is no more, then leaves the waiting to await.
func (s *socket) serve(first []byte) {
	connection := s.out.link.conn
	reader := frames.NewReader(io.MultiReader(bytes.NewReader(first), connection), int(s.edge.Settings().Sockets.MaxMessage))
	err := s.readFrames(reader)
	reader.Release()
	_ = connection.SetReadDeadline(time.Time{}) // fails only once closed, which the next read reports

	var reason frames.Close
	switch {
	case err == nil && !s.closing.Load():
		go s.await()
		return
	case errors.As(err, &reason):
		s.close(reason)
	case errors.Is(err, os.ErrDeadlineExceeded):
		s.close(frames.CloseIdle)
	case err != nil:
		s.lost()
		return
	}
	s.discardInput()
}

// readFrames meters each frame as it comes, and applies together those that came together.
func (s *socket) readFrames(reader *frames.Reader) (err error) {
	var pending []task
	defer func() {
		s.doomed = err != nil
		s.apply(pending)
	}()
	for !s.closing.Load() {
		if !reader.InMessage() {
			deadline := time.Now().Add(s.edge.Settings().Sockets.MessageTimeout)
			if err := s.out.link.conn.SetReadDeadline(deadline); err != nil {
				return err
			}
		}
		kind, payload, err := reader.Next()
		if err != nil {
			return err
		}
		s.hear()
		if pending, err = s.meterFrame(pending, kind, payload); err != nil {
			return err
		}
		if reader.Idle() {
			break
		}
		if !reader.HasFrame() {
			s.apply(pending)
			pending = pending[:0]
		}
	}
	return nil
}

// meterFrame adds to pending whatever a frame calls for.
func (s *socket) meterFrame(pending []task, kind frames.Kind, payload []byte) ([]task, error) {
	var next task
	if kind == frames.Message {
		next.request, next.refusal = frames.ParseRequest(payload)
	}
	// A message pays when it is whole. Its size bounds its fragments, except for empty ones.
	free := kind == frames.Fragment && len(payload) > 0 ||
		kind == frames.Pong && s.answersPing() ||
		kind == frames.Message && next.refusal == nil && s.restores(next.request)

	verdict, rate := frames.Pass, s.frameRate()
	if !free {
		verdict = s.meter.Take(s.age(), rate)
	}
	if verdict != frames.Pass {
		s.edge.parts.Metrics.Drops.WithLabelValues("frame_rate").Inc()
	}
	switch {
	case verdict == frames.Flood:
		return pending, frames.CloseFlood
	case verdict == frames.Warn:
		next.refusal = frames.Errorf(frames.RateLimit, "over %d frames a second; frames are being dropped", rate.PerSecond).
			RetryAfter(s.meter.Wait(rate))
	case verdict == frames.Drop || kind == frames.Fragment || kind == frames.Pong:
		return pending, nil
	case kind == frames.Ping:
		next.pong = frames.PongFrame(payload)
	}
	return append(pending, next), nil
}

func (s *socket) frameRate() frames.Rate {
	limits := &s.edge.Settings().Sockets
	return frames.Rate{
		PerSecond:   int(s.tier.Load().FrameRate),
		Burst:       limits.FrameBurst,
		FloodDrops:  limits.FloodDrops,
		FloodWindow: limits.FloodWindow,
	}
}

// restores reports whether a request is one of a new socket's free resubscribes, and counts it if so.
func (s *socket) restores(request frames.Request) bool {
	limits, n := &s.edge.Settings().Sockets, request.Restores()
	if n == 0 || s.age()-s.paused > limits.RestoreWindow || s.restored+n > min(int(s.tier.Load().Subscriptions), limits.MaxSubscriptions) {
		return false
	}
	s.restored += n
	return true
}

// discardInput reads until the peer hangs up. Closing a descriptor with unread
// input would send a reset, which can overtake the close frame.
func (s *socket) discardInput() {
	scrap := make([]byte, 16<<10)
	for {
		n, err := s.out.link.tcp.Read(scrap)
		if err != nil {
			s.lost()
			return
		}
		if n < len(scrap) {
			time.Sleep(10 * time.Millisecond) // a flood of small writes is then read in few large pieces
		}
	}
}

// lost handles the end of the input. A peer that only shut its own side may still be reading.
func (s *socket) lost() {
	s.close(frames.CloseLost)
	s.out.endInput()
}
