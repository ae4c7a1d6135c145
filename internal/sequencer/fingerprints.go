package sequencer

import (
	"hash/crc32"
	"slices"
	"time"
)

// formerLifeSpan is how long after a restart the old publisher's copies are still recognised.
const formerLifeSpan = 5 * time.Second

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Checksum is the same in every process and release, so that replicas can hand fingerprints over.
func Checksum(body []byte) uint32 { return crc32.Checksum(body, castagnoli) }

// fingerprints remembers the latest messages, each as the low half of its number and its checksum.
type fingerprints struct {
	ring   []uint64
	next   int
	former *formerLife
}

type formerLife struct {
	ring  []uint64
	ended time.Duration
}

func fingerprint(seq uint64, sum uint32) uint64 { return seq<<32 | uint64(sum) }

func (f *fingerprints) add(seq uint64, sum uint32, capacity int) {
	if len(f.ring) < capacity && f.next == 0 {
		f.ring = append(f.ring, fingerprint(seq, sum))
		return
	}
	f.ring[f.next] = fingerprint(seq, sum)
	if f.next++; f.next == len(f.ring) {
		f.next = 0
	}
}

// find looks from the newest back, since a repeat is mostly of a recent message.
func (f *fingerprints) find(seq uint64, sum uint32) (repeat, reused bool) {
	for _, part := range [...][]uint64{f.ring[:f.next], f.ring[f.next:]} {
		for _, known := range slices.Backward(part) {
			if uint32(known>>32) == uint32(seq) {
				return uint32(known) == sum, uint32(known) != sum
			}
		}
	}
	return false, false
}

// follows reports whether a known number is above seq, by at most reach.
func (f *fingerprints) follows(seq, reach uint64) bool {
	return slices.ContainsFunc(f.ring, func(known uint64) bool { return uint64(uint32(known>>32)-uint32(seq)-1) < reach })
}

func (f *fingerprints) startLife(now time.Duration) {
	*f = fingerprints{former: &formerLife{f.ring, now}}
}

func (f *fingerprints) repeatsFormerLife(seq uint64, sum uint32, now time.Duration) bool {
	return f.former != nil && now-f.former.ended < formerLifeSpan && slices.Contains(f.former.ring, fingerprint(seq, sum))
}

// NewestFingerprints returns up to n of them, oldest first.
func (s *Sequencer[Body]) NewestFingerprints(n int) []uint64 {
	older, newer := s.seen.ring[s.seen.next:], s.seen.ring[:s.seen.next]
	return slices.Concat(older[min(len(older), max(0, len(s.seen.ring)-n)):], newer[max(0, len(newer)-n):])
}

// Restore starts from a peer's newest number and fingerprints.
func (s *Sequencer[Body]) Restore(head uint64, known []uint64) {
	*s = Sequencer[Body]{head: head, seen: fingerprints{ring: known}}
}

// Forget gives back the memory of all but the newest n fingerprints.
func (s *Sequencer[Body]) Forget(n int) {
	if len(s.seen.ring) > n {
		s.seen.ring, s.seen.next = s.NewestFingerprints(n), 0
	}
	s.seen.former = nil
}

// Size is the memory of the fingerprints.
func (s *Sequencer[Body]) Size() int {
	if s.seen.former != nil {
		return 8 * (cap(s.seen.ring) + cap(s.seen.former.ring))
	}
	return 8 * cap(s.seen.ring)
}
