package load

import (
	"bytes"
	"context"
	"math/rand/v2"
	"net"
	"sync"
	"time"
)

// Hostility is what became of the hostile clients. Each reason starts with the kind of client.
type Hostility struct {
	Clients  int     `json:"clients"`
	Joins    uint64  `json:"joins"`
	Refusals Reasons `json:"refusals,omitempty"`
	Closes   Reasons `json:"closes,omitempty"`
}

// A misbehaviour is what one kind of hostile client does with a subscribed socket.
type misbehaviour struct {
	name   string
	narrow bool
	// act returns why the server closed the socket, or nothing if the client left first.
	act func(ctx context.Context, conn net.Conn, early []byte) string
}

var misbehaviours = []misbehaviour{{"flood", false, flood}, {"stall", true, stall}, {"churn", false, vanish}}

const (
	// A flood is 1,000 frames a second: a hundred times the default tier's rate.
	floodFrames = 50
	floodPeriod = 50 * time.Millisecond
	// stallTime outlasts the broker's default patience of 10 s with a socket that takes no bytes.
	stallTime = 14 * time.Second
	// comeback is the mean pause before a hostile client connects again.
	comeback = 500 * time.Millisecond
)

// misbehave runs n hostile clients until ctx ends.
func (f *Fleet) misbehave(ctx context.Context, n int) *Hostility {
	var mu sync.Mutex
	outcome := &Hostility{Clients: n}
	var clients sync.WaitGroup
	for i := range n {
		kind, number := misbehaviours[i%len(misbehaviours)], len(f.clients)+i
		who := caller{number: number, turn: number, account: f.accountName(int(f.accounts.Add(1)))}
		if kind.narrow {
			who.control = narrowWindow
		}
		cursors := (&Client{fleet: f, subs: chooseMarkets(number, f.shape)}).cursors()
		clients.Go(func() {
			for sleep(ctx, rand.N(2*comeback)) {
				closed, err := f.actOnce(ctx, kind, who, cursors)
				mu.Lock()
				switch {
				case err == nil:
					outcome.Joins++
					if closed != "" && ctx.Err() == nil {
						outcome.Closes.count(kind.name+": "+closed, 1)
					}
				case ctx.Err() == nil:
					outcome.Refusals.count(kind.name+": "+reasonOf(err), 1)
				}
				mu.Unlock()
			}
		})
	}
	clients.Wait()
	return outcome
}

func (f *Fleet) actOnce(ctx context.Context, kind misbehaviour, who caller, cursors []Cursor) (closed string, err error) {
	conn, early, err := f.connect(ctx, who, cursors)
	if err != nil {
		return "", err
	}
	defer hangUp(conn)
	defer context.AfterFunc(ctx, func() { hangUp(conn) })()
	return kind.act(ctx, conn, early), nil
}

func flood(ctx context.Context, conn net.Conn, early []byte) string {
	ctx, stop := context.WithCancel(ctx)
	var writer sync.WaitGroup
	writer.Go(func() {
		burst := bytes.Repeat(appendFrame(nil, opText, []byte(`{"op":"ping"}`)), floodFrames)
		for sleep(ctx, floodPeriod) {
			if _, err := conn.Write(burst); err != nil {
				return
			}
		}
	})
	closed := readToClose(conn, early)
	stop()
	hangUp(conn)
	writer.Wait()
	return closed
}

func stall(ctx context.Context, conn net.Conn, early []byte) string {
	if !sleep(ctx, stallTime) {
		return ""
	}
	deadline := time.Now().Add(5 * time.Second)
	_ = conn.SetReadDeadline(deadline)
	if closed := readToClose(conn, early); time.Now().Before(deadline) {
		return closed
	}
	return ""
}

func vanish(ctx context.Context, _ net.Conn, _ []byte) string {
	sleep(ctx, rand.N(comeback))
	return ""
}

// A closeWatcher ignores everything but the close frame.
type closeWatcher struct{ reason string }

func (*closeWatcher) recognize(data []byte) []byte { return data }

func (w *closeWatcher) handle(opcode byte, payload []byte) {
	if opcode == opClose {
		w.reason = closeReason(payload)
	}
}

func readToClose(conn net.Conn, data []byte) string {
	var frames frameReader
	var watcher closeWatcher
	buffer := make([]byte, 32<<10)
	for {
		if err := frames.feed(data, &watcher); err != nil {
			return err.Error()
		}
		if watcher.reason != "" {
			return watcher.reason
		}
		n, err := conn.Read(buffer)
		if n == 0 && err != nil {
			return errLost.Error()
		}
		data = buffer[:n]
	}
}
