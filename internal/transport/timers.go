package transport

import "container/heap"

// timers is a heap of sockets, the soonest due first.
type timers []*Conn

func (t *timers) set(c *Conn, due instant) {
	changed := c.due != due
	c.due = due
	if c.heapIndex < 0 {
		heap.Push(t, c)
	} else if changed {
		heap.Fix(t, c.heapIndex)
	}
}

func (t *timers) Len() int           { return len(*t) }
func (t *timers) Less(i, j int) bool { return (*t)[i].due < (*t)[j].due }

func (t *timers) Swap(i, j int) {
	s := *t
	s[i], s[j] = s[j], s[i]
	s[i].heapIndex, s[j].heapIndex = i, j
}

func (t *timers) Push(x any) {
	c := x.(*Conn)
	c.heapIndex = len(*t)
	*t = append(*t, c)
}

func (t *timers) Pop() any {
	last := len(*t) - 1
	c := (*t)[last]
	(*t)[last], *t, c.heapIndex = nil, (*t)[:last], -1
	return c
}
