package command

import "testing"

func TestOrdersThatTimedOutUnsentLeaveRoomForACancel(t *testing.T) {
	const places = 4
	var p Pipeline
	stuck := make(chan struct{})
	defer close(stuck)
	orders := 0
	for ; orders < 100*places && p.enter("order", places); orders++ {
		p.send("order", func() { <-stuck })
		p.leave("order")
	}
	if orders == 100*places {
		t.Error("unsent orders pile up")
	}
	if !p.enter("cancel", places) {
		t.Errorf("%d unsent orders refuse a cancel", orders)
	}
}
