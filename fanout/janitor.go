package fanout

import "time"

const (
	tidyInterval = 2 * time.Second
	// maxVacantStreams bounds each of the two kinds of stream that tidy keeps only while there is room.
	maxVacantStreams = 100_000
)

func (h *Hub) runJanitor() {
	ticker := time.NewTicker(tidyInterval)
	defer ticker.Stop()
	for last := h.now(); ; {
		select {
		case <-h.stop:
			return
		case <-ticker.C:
		case <-h.crowded:
		}
		now := h.now()
		h.tidy(now - last)
		last = now
	}
}

// tidy applies the limits of age, count and memory, and ranks the streams on its way.
func (h *Hub) tidy(sinceLast time.Duration) {
	cutoff := h.now() - h.limits.Age
	unproven, dormant := 0, 0
	var busiest []StreamLoad
	h.eachStream(func(st *stream) {
		busiest = rank(busiest, st, max(sinceLast, time.Millisecond).Seconds())
		h.expire(st, cutoff)
		var keep bool
		switch recent := st.touched >= cutoff; {
		case len(st.lanes) > 0 || st.history.count > 0:
			keep = true
		case recent && (st.published || st.key.Market == ""):
			keep = true
		case recent: // any client can make these, by naming markets that do not exist
			unproven++
			keep = unproven <= maxVacantStreams
		case h.publisherSeq && st.head != 0: // its subscribers may be on another replica
			dormant++
			keep = dormant <= maxVacantStreams
		}
		if !keep {
			h.historyBytes -= st.size
			delete(h.streams, st.key)
		}
	})
	// State values go last: an event only serves a resume, a value serves every new subscriber.
	h.shrink(func(st *stream) bool { return !st.state })
	h.shrink(func(*stream) bool { return true })

	h.mu.Lock()
	defer h.mu.Unlock()
	h.busiest = busiest
	h.tidyAt = len(h.streams) + maxVacantStreams/2
	h.metrics.Streams.Set(float64(len(h.streams)))
	h.metrics.HistoryBytes.Set(float64(h.historyBytes))
}

// expire drops what arrived before cutoff, except a state value. The caller holds mu.
func (h *Hub) expire(st *stream, cutoff time.Duration) {
	quiet := st.history.count == 0 || st.history.at(st.history.count-1).arrived < cutoff
	if quiet && st.touched < cutoff {
		st.seen.keepNewest()
	}
	if !st.state {
		st.history.dropWhile(func(oldest heldEvent) bool { return oldest.arrived < cutoff })
	} else if quiet {
		st.history.detach()
	}
	h.measure(st)
}

// shrink brings history within its memory limit by trimming the largest
// streams first, so that a busy market cannot push out a quiet account's fills.
func (h *Hub) shrink(eligible func(*stream) bool) {
	// Going a tenth below the limit keeps a full hub from being trimmed at every event.
	limit, target := int(h.limits.Bytes), int(h.limits.Bytes)/10*9
	h.mu.Lock()
	over := h.historyBytes > limit
	h.mu.Unlock()

	for share := limit; over && share > 0; {
		largest := 0
		h.eachStream(func(st *stream) {
			if over = h.historyBytes > target; !over || !eligible(st) {
				return
			}
			st.history.dropWhile(func(heldEvent) bool { return st.history.size() > share })
			if st.history.count == 0 {
				st.seen.keepNewest()
			}
			h.measure(st)
			largest = max(largest, st.history.size())
		})
		share = largest * 3 / 4
	}
}
