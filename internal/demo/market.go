package demo

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"
)

// bookDepth is how many ticks each side of a book reaches from the middle.
const bookDepth = 40

// A market is a random walk with a book around it. Prices are counted in ticks.
type market struct {
	name     string
	decimals int // of a tick
	middle   int
	// sizes is the book: bids below the middle, asks above.
	sizes   map[int]float64
	candles map[string]*candle // by period
}

type candle struct {
	start                  time.Time
	open, high, low, close int
}

func newMarkets() []*market {
	markets := []*market{
		{name: "BTC-USD", decimals: 0, middle: 64000},
		{name: "ETH-USD", decimals: 1, middle: 32000},
		{name: "SOL-USD", decimals: 2, middle: 15000},
		{name: "AVAX-USD", decimals: 3, middle: 35000},
		{name: "LINK-USD", decimals: 3, middle: 14000},
	}
	for _, m := range markets {
		m.sizes, m.candles = make(map[int]float64), make(map[string]*candle)
		m.move()
	}
	return markets
}

func (m *market) value(ticks int) float64 { return float64(ticks) / math.Pow10(m.decimals) }

func (m *market) price(ticks int) string {
	return strconv.FormatFloat(m.value(ticks), 'f', max(2, m.decimals), 64)
}

func (m *market) randomSize() float64 { return (0.1 + rand.ExpFloat64()) * 20000 / m.value(m.middle) }

// move takes a step, and returns the sides of the book's delta. The middle
// moves by a tick at most and holds no level, so no level changes sides.
func (m *market) move() string {
	was := m.middle
	m.middle += [...]int{-1, 0, 0, 0, 0, 1}[rand.N(6)]
	var bids, asks []int
	for price := m.middle - bookDepth - 1; price <= m.middle+bookDepth+1; price++ {
		distance := max(price-m.middle, m.middle-price)
		_, held := m.sizes[price]
		switch wanted := 0 < distance && distance <= bookDepth; {
		case held && !wanted:
			delete(m.sizes, price)
		case wanted && (!held || rand.N(4+distance) == 0):
			m.sizes[price] = m.randomSize()
		default:
			continue
		}
		if price < m.middle || price < was {
			bids = append(bids, price)
		} else {
			asks = append(asks, price)
		}
	}
	return m.sides(bids, asks)
}

// top returns the best levels of each side.
func (m *market) top(depth int) string {
	prices := slices.Sorted(maps.Keys(m.sizes))
	bids, asks := prices[bookDepth-depth:bookDepth], prices[bookDepth:bookDepth+depth]
	slices.Reverse(bids)
	return m.sides(bids, asks)
}

func (m *market) sides(bids, asks []int) string {
	return fmt.Sprintf(`"bids":[%s],"asks":[%s]`, m.levels(bids), m.levels(asks))
}

func (m *market) levels(prices []int) string {
	levels := make([]string, len(prices))
	for i, price := range prices {
		levels[i] = fmt.Sprintf(`["%s","%.4f"]`, m.price(price), m.sizes[price])
	}
	return strings.Join(levels, ",")
}

// candle brings a period's candle up to date, and returns its fields.
func (m *market) candle(period string, now time.Time) string {
	length, _ := time.ParseDuration(period) // a period that is no duration gets a new candle each time
	c, start := m.candles[period], now.Truncate(length)
	if c == nil || !c.start.Equal(start) {
		c = &candle{start: start, open: m.middle, high: m.middle, low: m.middle}
		m.candles[period] = c
	}
	c.high, c.low, c.close = max(c.high, m.middle), min(c.low, m.middle), m.middle
	return fmt.Sprintf(`"interval":%q,"start":%d,"open":%q,"high":%q,"low":%q,"close":%q`,
		period, start.UnixMilli(), m.price(c.open), m.price(c.high), m.price(c.low), m.price(c.close))
}
