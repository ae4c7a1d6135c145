package conn

import (
	"runtime"

	"github.com/wsbroker/wsbroker/internal/transport"
)

// serviceDescriptors is the least that is kept for listeners, NATS, files and the admin listener's clients.
const serviceDescriptors = 32

// A descriptorPlan shares out the process's descriptors, so that clients cannot take them all.
type descriptorPlan struct {
	limit int
	// private is never given to a client.
	private int
	// margin is left even when sockets are at their limit: half for connections that have not upgraded, and half for lingering refusals.
	margin int
}

func planDescriptors(limit, cores int) descriptorPlan {
	margin := min(limit/8, max(128, limit/100))
	return descriptorPlan{limit: limit, margin: margin, private: max(margin, serviceDescriptors+cores*transport.DescriptorsPerCore)}
}

func currentDescriptors() descriptorPlan {
	return planDescriptors(descriptorLimit(), runtime.GOMAXPROCS(0))
}

// sockets is the default of sockets.max.
func (p descriptorPlan) sockets() int { return max(1, p.limit-p.private-p.margin) }

func (p descriptorPlan) lingering() int { return p.margin / 2 }

// pending lends connections that have not upgraded whatever sockets and refusals are not using.
func (p descriptorPlan) pending(inUse int) int { return max(p.limit-p.private-inUse, p.margin/2) }
