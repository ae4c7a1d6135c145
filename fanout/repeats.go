package fanout

import (
	"hash/crc32"
	"slices"
)

// fingerprints remembers a stream's latest publisher-numbered messages, to
// recognise a redundant publisher's copies. It outlives gaps: otherwise two
// publishers a few messages apart would turn one loss into a gap for ever.
type fingerprints struct {
	ring    []uint64
	next    int
	highest uint64
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// fingerprintOf is the same in every process, so that replicas can hand fingerprints over.
func fingerprintOf(seq uint64, payload []byte) uint64 {
	return seq<<32 | uint64(crc32.Checksum(payload, castagnoli))
}

// add remembers a message, or reports false if it is a repeat.
func (f *fingerprints) add(seq, fingerprint uint64, capacity int) bool {
	if seq <= f.highest && slices.Contains(f.ring, fingerprint) {
		return false
	}
	f.highest = max(f.highest, seq)
	if len(f.ring) < capacity {
		f.ring = append(f.ring, fingerprint)
	} else {
		f.ring[f.next] = fingerprint
		f.next = (f.next + 1) % len(f.ring)
	}
	return true
}

// lacks reports whether the stream needs a message again, because a gap has
// set it back to just before that number, or has taken its newest value.
func (st *stream) lacks(seq uint64) bool {
	if st.head == 0 {
		return st.state && seq == st.seen.highest
	}
	return seq == st.head+1
}

func (f *fingerprints) oldestFirst() []uint64 { return slices.Concat(f.ring[f.next:], f.ring[:f.next]) }

// keepNewest forgets all but the last message.
func (f *fingerprints) keepNewest() {
	if len(f.ring) > 1 {
		f.ring, f.next = []uint64{f.ring[(f.next+len(f.ring)-1)%len(f.ring)]}, 0
	}
}

func (f *fingerprints) size() int { return 8 * cap(f.ring) }
