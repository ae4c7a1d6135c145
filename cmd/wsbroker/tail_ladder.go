package main

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/term"

	wsbroker "github.com/wsbroker/wsbroker/clients/go"
)

const (
	ladderDepth  = 10
	ladderBar    = 30
	ladderMargin = 5 // the lines that hold no level
	// redrawPause keeps a busy book from flickering. What changes meanwhile is in the next drawing.
	redrawPause = 50 * time.Millisecond

	ansiHome, ansiEraseLine, ansiEraseBelow = "\x1b[H", "\x1b[K", "\x1b[J"
	ansiRed, ansiGreen, ansiPlain           = "\x1b[31m", "\x1b[32m", "\x1b[0m"
)

// A ladder is a book with its asks above its bids.
type ladder struct {
	title  string
	depth  int
	colour bool
}

// draw paints over the last ladder on a terminal, and prints one after another elsewhere.
func (l ladder) draw(book wsbroker.Book) error {
	l.depth = cmp.Or(l.depth, ladderDepth)
	_, height, err := term.GetSize(int(os.Stdout.Fd()))
	if err != nil {
		_, err = fmt.Println(l.text(book))
		return err
	}
	if height > 0 {
		l.depth = max(1, min(l.depth, (height-ladderMargin)/2))
	}
	l.colour = os.Getenv("NO_COLOR") == ""
	_, err = fmt.Print(ansiHome, strings.ReplaceAll(l.text(book), "\n", ansiEraseLine+"\n"), ansiEraseBelow)
	time.Sleep(redrawPause)
	return err
}

func (l ladder) text(book wsbroker.Book) string {
	asks, bids := slices.Clone(book.Asks[:min(l.depth, len(book.Asks))]), book.Bids[:min(l.depth, len(book.Bids))]
	slices.Reverse(asks)
	priceWidth, sizeWidth, largest := len("price"), len("size"), 0.0
	for _, level := range slices.Concat(asks, bids) {
		priceWidth, sizeWidth, largest = max(priceWidth, len(level.Price)), max(sizeWidth, len(level.Size)), max(largest, barSize(level))
	}
	var out strings.Builder
	fmt.Fprintf(&out, "%s  seq %d", l.title, book.Seq)
	if book.Stale {
		out.WriteString("  STALE")
	}
	fmt.Fprintf(&out, "\n     %*s  %*s\n", priceWidth, "price", sizeWidth, "size")
	side := func(name, colour string, levels []wsbroker.Level) {
		for _, level := range levels {
			bar := strings.Repeat("█", int(math.Ceil(ladderBar*(barSize(level)/largest))))
			row := fmt.Sprintf("%s  %*s  %*s  %s", name, priceWidth, level.Price, sizeWidth, level.Size, bar)
			if l.colour && !book.Stale {
				row = colour + row + ansiPlain
			}
			out.WriteString(row + "\n")
		}
	}
	side("ask", ansiRed, asks)
	out.WriteString(strings.Repeat("─", len("ask      ")+priceWidth+sizeWidth+ladderBar) + "\n")
	side("bid", ansiGreen, bids)
	return out.String()
}

// barSize is a level's size as a finite number above zero.
func barSize(level wsbroker.Level) float64 {
	size, _ := strconv.ParseFloat(level.Size, 64) // one out of range is infinite
	return min(max(math.Abs(size), math.SmallestNonzeroFloat64), math.MaxFloat64)
}
