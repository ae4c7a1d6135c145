package sequencer

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/wsbroker/wsbroker/internal/seeded"
)

const hold = 50 * time.Millisecond

// A rig is a sequencer on a clock of its own, and what it has passed on.
type rig struct {
	Sequencer[string]
	now    time.Duration
	output []string
}

func (r *rig) Apply(m Message[string])   { r.output = append(r.output, m.Body) }
func (r *rig) Restate(m Message[string]) { r.output = append(r.output, "="+m.Body) }
func (r *rig) Gap(Gap)                   { r.output = append(r.output, "gap") }
func (r *rig) Settle(uint64)             {}
func (r *rig) Missing(_, _ uint64)       {}
func (r *rig) Discard()                  {}

func (r *rig) call() Call[string] { return Call[string]{Stream: r, Now: r.now, Hold: hold, Memory: 64} }

func (r *rig) advance(to time.Duration) {
	for due, set := r.Deadline(); set && due <= to; due, set = r.Deadline() {
		r.now = max(r.now, due)
		r.Expire(r.call(), r.now)
	}
	r.now = to
}

func (r *rig) send(seq uint64, body string, whole bool) {
	r.Receive(r.call(), Message[string]{Seq: seq, Sum: Checksum([]byte(body)), Size: len(body), Whole: whole, Body: body})
}

func TestScripts(t *testing.T) {
	// 7 is a message, 7b one with another body, v7 a whole value, h7 a head, x7 a bad message, and . a second.
	for script, want := range map[string]string{
		"1 2 2 1 3":               "1 2 3",
		"1 3 2 4":                 "1 2 3 4",
		"1 3 . 2 4":               "1 gap 3 4",
		"1 3 5 .":                 "1 gap 3 gap 5",
		"10 11 9 .":               "10 11",
		"10 11 8 9 . 12":          "10 11 12",
		"10 11 10b . 12":          "10 11 12",
		"2 3 1 . 4":               "2 3 4",
		"500 501 100 101 502 .":   "500 501 502",
		"50 51 1 2 .":             "50 51 gap 1 2",
		"50 51 1 .":               "50 51 gap 1",
		"500 501 100 . 101 .":     "500 501 gap 101",
		"500 501 100 h100 .":      "500 501 gap 100",
		"1 2 3 1b 2b 3b 4b":       "1 2 3 gap 1b 2b 3b 4b",
		"1 2 3 1b 4b":             "1 2 3 gap 4b",
		"1 2 1b 2b h2 3 1b . 4":   "1 2 gap 3 4",
		"50 51 1 2 . 50 51 3":     "50 51 gap 1 2 3",
		"50 51 h3 . h3 . 4":       "50 51 gap 4",
		"1 2 h2 h1 . h2 . h1 . 3": "1 2 3",
		"1 2 h3 .":                "1 2 gap",
		"1 2 h3 3 .":              "1 2 3",
		"1 2 h3 . h3 . 4":         "1 2 gap 4",
		"h5 h5 6":                 "gap 6",
		"1 x2 3":                  "1 3",
		"1 x2 2 3":                "1 2 3",
		"1 x2 4 .":                "1 gap 4",
		"1 x0 3":                  "1 3",
		"1 x9 2 10 .":             "1 2 gap 10",
		"v1 v2 v2 v1":             "v1 v2 =v2",
		"v1 x2 v1 v3 .":           "v1 =v1 gap v3",
	} {
		r := &rig{}
		for word := range strings.FieldsSeq(script) {
			seq, _ := strconv.ParseUint(strings.Trim(word, "vhxb"), 10, 64)
			switch word[0] {
			case '.':
				r.advance(r.now + time.Second)
			case 'h':
				r.ReceiveHead(r.call(), seq)
			case 'x':
				r.Excuse(r.call(), seq)
			default:
				r.send(seq, word, word[0] == 'v')
			}
		}
		if got := strings.Join(r.output, " "); got != want {
			t.Errorf("%s\n got %s\nwant %s", script, got, want)
		}
		if r.advance(r.now + time.Second); r.HeldBytes() != 0 {
			t.Errorf("%s left %d bytes held", script, r.HeldBytes())
		}
	}
}

func TestAnEmptyStreamWaitsForAPeerAfterAnOutage(t *testing.T) {
	r := &rig{}
	r.Suspect(true)
	r.send(8, "8", false)
	r.StartAt(r.call(), 6)
	r.send(6, "6", false)
	r.send(7, "7", false)
	if got := strings.Join(r.output, " "); got != "6 7 8" || r.Suspected() {
		t.Errorf("got %s", got)
	}
}

// A delivery is something that reaches the sequencer: event is its place among all that were published, or -1 for a head.
type delivery struct {
	at     time.Duration
	seq    uint64
	event  int
	outage bool
}

// A world is publishers, one after another, and a network that loses, repeats and delays.
type world struct {
	deliveries []delivery
	events     int
	// harmless is whether every event arrived in time, from one publisher, on a link that stayed up.
	harmless bool
}

func drawWorld(t *rapid.T) world {
	w := world{harmless: true}
	faulty := rapid.Bool().Draw(t, "faulty")
	chance := func(what string, in int) bool { return rapid.IntRange(1, in).Draw(t, what) == in }
	var now time.Duration
	var seq uint64
	inTime := map[uint64]bool{}
	for life := 0; life == 0 || life < 3 && faulty && chance("restart", 2); life++ {
		w.harmless = w.harmless && life == 0
		// A publisher that starts again at the very next number, or reuses bodies, cannot be told from one that went on.
		// Nor can one that starts among numbers that were lost be told from their late arrival.
		first := max(1, rapid.SampledFrom([]uint64{1, 1000, 5000, seq / 2}).Draw(t, "first"))
		if life > 0 && (first == seq+1 || first+lateReach+1 >= seq && first <= seq && !inTime[first]) {
			first = seq + 1000
		}
		seq, inTime = first-1, map[uint64]bool{}
		down := 0
		for n := range rapid.IntRange(1, 40).Draw(t, "events") {
			seq++
			now += rapid.SampledFrom([]time.Duration{time.Millisecond, 20 * time.Millisecond, time.Second}).Draw(t, "pause")
			event := delivery{at: now, seq: seq, event: w.events}
			w.events++
			switch {
			case n == 0, n == 1 && life > 0: // one lower number alone passes for a stray
			case down > 0:
				down--
				continue
			case faulty && chance("outage", 15):
				w.harmless, down = false, rapid.IntRange(0, 3).Draw(t, "missed")
				w.deliveries = append(w.deliveries, delivery{at: now, outage: true})
			case faulty && chance("lost", 8):
				w.harmless = false
				continue
			case faulty && chance("late", 10):
				w.harmless, event.at = false, now+3*hold
			case chance("swapped", 3):
				event.at += hold - time.Millisecond
			}
			w.deliveries, inTime[seq] = append(w.deliveries, event), event.at < now+hold
			if chance("repeated", 4) {
				event.at += rapid.SampledFrom([]time.Duration{0, hold, 4 * hold}).Draw(t, "lag")
				w.deliveries = append(w.deliveries, event)
			}
			if chance("head", 6) {
				w.deliveries = append(w.deliveries, delivery{at: now, seq: seq, event: -1})
			}
		}
		for range 2 {
			now += time.Second
			w.deliveries = append(w.deliveries, delivery{at: now, seq: seq, event: -1})
		}
		now += time.Second
	}
	slices.SortStableFunc(w.deliveries, func(a, b delivery) int { return cmp.Compare(a.at, b.at) })
	return w
}

func TestAClientMissesNothingUntoldAndIsNeverToldForNothing(t *testing.T) {
	seeded.Check(t, 3000, func(t *rapid.T) {
		w, r := drawWorld(t), &rig{}
		for _, d := range w.deliveries {
			switch r.advance(d.at); {
			case d.outage:
				r.Suspect(false)
			case d.event < 0:
				r.ReceiveHead(r.call(), d.seq)
			default:
				r.send(d.seq, fmt.Sprint(d.event), false)
			}
		}
		r.advance(r.now + time.Second)

		last, told := -1, false
		for _, output := range append(r.output, fmt.Sprint(w.events)) {
			if output == "gap" {
				if told = true; w.harmless {
					t.Fatalf("told of a gap though nothing was lost: %v", r.output)
				}
				continue
			}
			event, _ := strconv.Atoi(output)
			if event <= last || event != last+1 && !told {
				t.Fatalf("%d follows %d in %v, from %v", event, last, r.output, w.deliveries)
			}
			last, told = event, false
		}
	})
}
