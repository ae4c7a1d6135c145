package conn

import "github.com/wsbroker/wsbroker/frames"

// Notify sends a notice to this process's sockets that asked for them, and returns how many those are.
func (e *Edge) Notify(code, message string) (told int) {
	notice := frames.Notice(code, message)
	for _, s := range e.allSockets() {
		if s.notices.Load() {
			s.out.Put(notice)
			s.out.Flush()
			told++
		}
	}
	return told
}
