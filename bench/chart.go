package main

import (
	"fmt"
	"html"
	"strings"
)

// The chart has its own background, so that it reads on a light page and on a dark one.
const chartStyle = `<style>
text { font: 13px system-ui, sans-serif; fill: #161b26 }
.title { font-size: 15px; font-weight: 700 } .soft { fill: #626c7e; font-size: 12px; font-weight: 400 }
.bar { fill: #b4bccb } .ours { font-weight: 700 } rect.ours { fill: #2563eb }
</style>`

// svg draws a panel of bars for each column, two panels abreast.
func (t *table) svg() string {
	const margin, panelWidth, labelWidth, barWidth, rowHeight = 24, 440, 140, 210, 26
	rows, columns := t.rows(), t.columns()
	panelHeight := 44 + rowHeight*len(rows)
	var body strings.Builder
	for i, col := range columns {
		better, longest := "lower", 0.0
		if col.HigherIsBetter {
			better = "higher"
		}
		for _, c := range t.Cells {
			if c.Column == col {
				longest = max(longest, c.Median)
			}
		}
		fmt.Fprintf(&body, `<g transform="translate(%d %d)">`+"\n", margin+i%2*panelWidth, margin+i/2*panelHeight)
		fmt.Fprintf(&body, `<text class="title" y="12">%s <tspan class="soft" dx="4">%s, %s is better</tspan></text>`+"\n", col.Name, col.Unit, better)
		for j, row := range rows {
			c := t.cell(row, col)
			if c == nil {
				continue
			}
			class, y, length := "bar", 26+j*rowHeight, 1.0
			if row == brokerTitle {
				class = "ours"
			}
			if longest > 0 {
				length = max(barWidth*c.Median/longest, 1)
			}
			textClass := strings.TrimPrefix(class, "bar")
			fmt.Fprintf(&body, `<text class="%s" y="%d">%s</text>`, textClass, y+14, html.EscapeString(row))
			fmt.Fprintf(&body, `<rect class="%s" x="%d" y="%d" width="%.1f" height="18" rx="3"/>`, class, labelWidth, y, length)
			fmt.Fprintf(&body, `<text class="%s" x="%.1f" y="%d">%s</text>`+"\n", textClass, labelWidth+length+6, y+14, c.figure())
		}
		body.WriteString("</g>\n")
	}
	width, height := margin+min(len(columns), 2)*panelWidth, margin+(len(columns)+1)/2*panelHeight
	if strings.Contains(body.String(), "†") {
		fmt.Fprintf(&body, `<text class="soft" x="%d" y="%d">%s</text>`+"\n", margin, height+2, daggerNote)
		height += margin
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" role="img">
<title>wsbroker beside its peers</title>
%s
<rect width="100%%" height="100%%" rx="10" fill="#fff"/>
%s</svg>
`, width, height, chartStyle, body.String())
}
