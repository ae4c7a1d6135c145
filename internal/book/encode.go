package book

// SnapshotSize is the most that AppendSnapshot adds.
func (b *Book) SnapshotSize() int {
	return len(`{"type":"snapshot","bids":[],"asks":[]}`) + b.textBytes + b.Len() + len(b.extra)
}

// AppendSnapshot encodes the whole book, with bids falling and asks rising.
func (b *Book) AppendSnapshot(dst []byte) []byte {
	dst = append(dst, `{"type":"snapshot"`...)
	for side, tree := range b.sides {
		dst = b.shape.appendOpening(dst, side)
		tree.Scan(func(e entry) bool {
			dst = append(append(dst, e.text...), ',')
			return true
		})
		dst = b.shape.appendClosing(dst)
	}
	return append(append(dst, b.extra...), '}')
}

// AppendDelta encodes changes, which must be grouped by side, with the other fields of the book's newest message.
func (b *Book) AppendDelta(dst []byte, changes []Change) []byte {
	dst = append(dst, `{"type":"delta"`...)
	for i, c := range changes {
		if i == 0 || c.side != changes[i-1].side {
			dst = b.shape.appendOpening(dst, c.side)
		}
		if c.new.text != "" {
			dst = append(dst, c.new.text...)
		} else {
			dst = append(append(dst, c.old.text[:c.old.nameLength]...), b.shape.deletion...)
		}
		if dst = append(dst, ','); i == len(changes)-1 || c.side != changes[i+1].side {
			dst = b.shape.appendClosing(dst)
		}
	}
	return append(append(dst, b.extra...), '}')
}

func (s *Shape) appendOpening(dst []byte, side int) []byte {
	return append(append(append(dst, `,"`...), s.sides[side]...), '"', ':', s.open)
}

func (s *Shape) appendClosing(dst []byte) []byte {
	if last := len(dst) - 1; dst[last] == ',' {
		dst = dst[:last]
	}
	return append(dst, s.close)
}
