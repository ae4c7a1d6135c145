package wsbroker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/coder/websocket"

	"github.com/wsbroker/wsbroker/frames"
)

const (
	silentBeatsToPing = 2
	silentBeatsToDie  = 3
)

// A job is a frame to send, and what to do with its first answer. Both functions run under the client's lock.
type job struct {
	id string
	// request is called when the job's turn comes, so that cursors are fresh. False withdraws it.
	request  func() (frames.Request, bool)
	answered func(*Frame)
	// repeatable jobs are sent again if the broker drops them.
	repeatable bool
}

// A link is one socket. It keeps to the frame rate, matches answers to frames, and notices silence.
type link struct {
	client *Client
	socket *websocket.Conn
	opened time.Time
	ctx    context.Context // ends with the socket, and has its cause
	end    context.CancelCauseFunc
	queued chan struct{}

	// Under the client's lock. Calls and pings are urgent, and go ahead of subscribes.
	urgent, routine []*job
	unanswered      map[string]*job
	pacer           pacer
	silentBeats     int
}

func newLink(c *Client, socket *websocket.Conn) *link {
	l := &link{client: c, socket: socket, opened: time.Now(), queued: make(chan struct{}, 1), unanswered: make(map[string]*job)}
	l.pacer = newPacer(l.opened, c.options.FrameRate)
	l.ctx, l.end = context.WithCancelCause(context.Background())
	go func() {
		l.end(l.read())
		_ = socket.CloseNow() // it may be closed already
	}()
	go l.write()
	go l.beat()
	return l
}

// close says goodbye, and waits up to a second for the broker's.
func (l *link) close() {
	defer time.AfterFunc(time.Second, func() { l.end(ErrClosed) }).Stop()
	go func() { _ = l.socket.Close(websocket.StatusNormalClosure, "") }() // the reader ends either way
	<-l.ctx.Done()
}

// newID needs the client's lock.
func (c *Client) newID() string {
	c.lastID++
	return strconv.FormatUint(c.lastID, 10)
}

// send queues a job. It needs the client's lock.
func (l *link) send(j *job) {
	if j.repeatable {
		l.routine = append(l.routine, j)
	} else {
		l.urgent = append(l.urgent, j)
	}
	signal(l.queued)
}

// call sends a frame at most once, and returns its answer. If that is no error, and
// succeeded is not nil, it is called under the client's lock before any later frame is read.
func (l *link) call(ctx context.Context, request frames.Request, succeeded func(*Frame)) (Frame, error) {
	c := l.client
	ctx, cancel := context.WithTimeout(ctx, c.options.Timeout)
	defer cancel()
	var answer *Frame
	j := &job{
		request: func() (frames.Request, bool) { return request, ctx.Err() == nil },
		answered: func(frame *Frame) {
			if answer = frame; frame.Op != frames.OpError && succeeded != nil {
				succeeded(frame)
			}
			cancel()
		},
	}
	c.mu.Lock()
	j.id = c.newID()
	l.send(j)
	c.mu.Unlock()

	var cause error
	select {
	case <-ctx.Done():
		cause = context.Cause(ctx)
	case <-l.ctx.Done():
		cause = context.Cause(l.ctx)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	cancel()
	switch {
	case l.unanswered[j.id] != nil:
		delete(l.unanswered, j.id)
		return Frame{}, &UnknownOutcomeError{cause}
	case answer == nil:
		return Frame{}, errorf(NotSent, "%v", cause)
	case answer.Code == frames.BackendTimeout || answer.Code == frames.BackendError:
		return Frame{}, &UnknownOutcomeError{errors.New(answer.Message)}
	case answer.Op == frames.OpError:
		return Frame{}, refusalIn(answer)
	}
	return *answer, nil
}

func (l *link) write() {
	for l.ctx.Err() == nil {
		message, wait := l.next()
		if message != nil {
			if l.socket.Write(l.ctx, websocket.MessageText, message) != nil {
				return // the reader learns why
			}
			continue
		}
		var paced <-chan time.Time
		if wait > 0 {
			paced = time.After(wait)
		}
		select {
		case <-paced:
		case <-l.queued:
		case <-l.ctx.Done():
		}
	}
}

// next returns a message that may go now, or else how long the first must wait, if there is one.
func (l *link) next() (message []byte, wait time.Duration) {
	l.client.mu.Lock()
	defer l.client.mu.Unlock()
	for _, queue := range []*[]*job{&l.urgent, &l.routine} {
		for ; len(*queue) > 0; *queue = (*queue)[1:] {
			j := (*queue)[0]
			request, wanted := j.request()
			if !wanted {
				continue
			}
			if wait := l.pacer.spend(time.Now(), request.Restores() > 0); wait > 0 {
				return nil, wait
			}
			*queue, l.unanswered[j.id], request.ID = (*queue)[1:], j, json.RawMessage(j.id)
			message, _ = json.Marshal(request) // its params were checked
			return message, 0
		}
	}
	return nil, 0
}

func (l *link) read() error {
	for {
		_, raw, err := l.socket.Read(l.ctx)
		if closed, ok := errors.AsType[websocket.CloseError](err); ok {
			return &Error{Code: frames.Code(closed.Reason), Message: fmt.Sprintf("closed with %d %s", closed.Code, closed.Reason)}
		} else if err != nil {
			return err
		}
		frame := &Frame{Raw: raw}
		if err := json.Unmarshal(raw, &frame.ServerMessage); err != nil {
			return fmt.Errorf("a frame could not be read: %w", err)
		}
		l.receive(frame)
		if tell := l.client.options.OnSubscribed; tell != nil && frame.Op == frames.OpSubscribed {
			tell(frame.Stream())
		}
	}
}

func (l *link) receive(frame *Frame) {
	l.client.mu.Lock()
	defer l.client.mu.Unlock()
	l.silentBeats = 0
	if frame.Code == frames.RateLimit && frame.RateLimit == nil {
		l.pacer.slowDown(time.Now(), refusalIn(frame).RetryAfter)
		l.ping()
	}
	if j := l.unanswered[string(frame.ID)]; j != nil {
		delete(l.unanswered, j.id)
		j.answered(frame)
	}
	if l.client.link == l {
		l.client.router.receive(frame)
	}
}

func (l *link) beat() {
	for {
		select {
		case <-l.ctx.Done():
			return
		case <-time.After(l.client.options.Heartbeat):
		}
		l.client.mu.Lock()
		l.silentBeats++
		if l.silentBeats >= silentBeatsToDie {
			l.end(errors.New("the broker has gone silent"))
		} else if l.silentBeats >= silentBeatsToPing || len(l.repeatable()) > 0 {
			l.ping()
		}
		l.client.mu.Unlock()
	}
}

func (l *link) repeatable() (jobs []*job) {
	for _, j := range l.unanswered {
		if j.repeatable {
			jobs = append(jobs, j)
		}
	}
	return jobs
}

// ping also finds dropped frames: the broker answers in order, so they are those that have no answer by the pong.
func (l *link) ping() {
	earlier := l.repeatable()
	l.urgent = slices.Insert(l.urgent, 0, &job{
		id:      l.client.newID(),
		request: func() (frames.Request, bool) { return frames.Request{Op: frames.OpPing}, true },
		answered: func(answer *Frame) {
			for _, j := range earlier {
				if answer.Op == frames.OpPong && l.unanswered[j.id] == j {
					delete(l.unanswered, j.id)
					l.send(j)
				}
			}
		},
	})
	signal(l.queued)
}

func signal(wake chan struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
