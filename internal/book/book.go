// Package book holds order books and tables: entries in order, each kept as the
// text that was last published for it. Nothing here is safe for concurrent use.
package book

import (
	"fmt"
	"slices"

	"github.com/tidwall/btree"
)

// A Shape is how a payload spells its entries.
type Shape struct {
	sides       []string
	open, close byte
	// deletion follows an entry's name to delete it.
	deletion string
}

// The shapes of a book and of a table.
var (
	Levels = &Shape{[]string{"bids", "asks"}, '[', ']', `,"0"]`}
	Rows   = &Shape{[]string{"rows"}, '{', '}', ":null"}
)

const (
	bids = 0
	// entryOverhead is an entry's share of a tree, whose nodes may be half empty, and of the allocator's rounding.
	entryOverhead = 104
	bookOverhead  = 512
)

// A key is a price or a row's id. Most comparisons end at the prefix, without following a pointer.
type key struct {
	prefix uint64
	rest   string
}

func (k key) before(other key) bool {
	return k.prefix < other.prefix || k.prefix == other.prefix && k.rest < other.rest
}

// An entry is a level or a row. With no text, it stands for the lack of one.
type entry struct {
	key
	text string
	// nameLength is how much of text names it: up to the end of the price or the id.
	nameLength int
}

// A Change is one entry before and after.
type Change struct {
	side     int
	old, new entry
}

func (c Change) key() key {
	if c.new.text != "" {
		return c.new.key
	}
	return c.old.key
}

// A Book is the levels of a book, or the rows of a table.
type Book struct {
	shape *Shape
	sides []*btree.BTreeG[entry]
	// extra is the newest message's other fields, each after a comma.
	extra     string
	textBytes int
}

func newBook(shape *Shape) *Book {
	b := &Book{shape: shape}
	for range shape.sides {
		b.sides = append(b.sides, btree.NewBTreeGOptions(func(a, b entry) bool { return a.before(b.key) }, btree.Options{NoLocks: true, Degree: 16}))
	}
	return b
}

// Len counts the entries.
func (b *Book) Len() (entries int) {
	for _, side := range b.sides {
		entries += side.Len()
	}
	return entries
}

// Size estimates the memory held.
func (b *Book) Size() int { return bookOverhead + b.textBytes + len(b.extra) + b.Len()*entryOverhead }

// Apply applies a message whole or not at all, and appends what changed. The book takes over a snapshot's entries.
func (b *Book) Apply(m *Message, maxEntries int, changes []Change) ([]Change, error) {
	if m.Snapshot != nil {
		for side := range b.sides {
			changes = appendDifference(changes, side, b.sides[side].Items(), m.Snapshot.sides[side].Items())
		}
		*b = *m.Snapshot
		return changes, nil
	}
	start := len(changes)
	changes = slices.Grow(changes, len(m.updates))
	for _, u := range m.updates {
		next := u.entry
		if u.deletes {
			next.text = ""
		}
		if old := b.put(u.side, u.entry.key, next); old.text != next.text {
			changes = append(changes, Change{u.side, old, next})
		}
	}
	if entries := b.Len(); entries > maxEntries {
		for _, c := range slices.Backward(changes[start:]) {
			b.put(c.side, c.key(), c.old)
		}
		return changes[:start], fmt.Errorf("it makes %d entries, and max_entries is %d", entries, maxEntries)
	}
	b.extra = m.extra
	return changes, nil
}

func (b *Book) put(side int, at key, next entry) (old entry) {
	if next.text == "" {
		old, _ = b.sides[side].Delete(entry{key: at})
	} else {
		old, _ = b.sides[side].Set(next)
	}
	b.textBytes += len(next.text) - len(old.text)
	return old
}

// Copy takes constant time. The copy may be read on another goroutine while the book goes on changing.
func (b *Book) Copy() *Book {
	copied := *b
	copied.sides = slices.Clone(b.sides)
	for i, side := range b.sides {
		copied.sides[i] = side.Copy()
	}
	return &copied
}

// appendDifference appends the changes that turn one sorted side into another.
func appendDifference(changes []Change, side int, from, to []entry) []Change {
	for len(from) > 0 || len(to) > 0 {
		switch {
		case len(from) > 0 && len(to) > 0 && from[0].key == to[0].key:
			if from[0].text != to[0].text {
				changes = append(changes, Change{side, from[0], to[0]})
			}
			from, to = from[1:], to[1:]
		case len(to) == 0 || len(from) > 0 && from[0].before(to[0].key):
			changes, from = append(changes, Change{side: side, old: from[0]}), from[1:]
		default:
			changes, to = append(changes, Change{side: side, new: to[0]}), to[1:]
		}
	}
	return changes
}

// Equal reports whether two books hold the same entries.
func (b *Book) Equal(other *Book) bool {
	return slices.EqualFunc(b.sides, other.sides, func(x, y *btree.BTreeG[entry]) bool { return slices.Equal(x.Items(), y.Items()) })
}
