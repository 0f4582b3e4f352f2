package report

import (
	"bytes"
	"errors"
	"fmt"
	"html"
	"strings"
)

// The chart's layout, in pixels.
const (
	chartWidth = 760
	barLeft    = 170
	barWidth   = 490
	rowHeight  = 20
)

// Chart draws the rates of the scenarios that show accepts as SVG. Each has a
// scale of its own, because only ratios carry over to another machine.
func (r *Report) Chart(show func(scenario string) bool) ([]byte, error) {
	var scenarios []string
	series := map[string][]*Series{}
	for _, s := range r.Series {
		// A paced trial's rate is the producer's.
		if !show(s.Scenario) || s.values(Rate) == nil || s.values(P99) != nil {
			continue
		}
		if series[s.Scenario] == nil {
			scenarios = append(scenarios, s.Scenario)
		}
		series[s.Scenario] = append(series[s.Scenario], s)
	}
	if len(scenarios) == 0 {
		return nil, errors.New("no rate was measured in the chosen scenarios, so there is nothing to draw")
	}

	var body bytes.Buffer
	y := 24
	text(&body, 16, y, `fill="#57606a"`, fmt.Sprintf("Records a second on %d cores: median, and range of the rounds", r.Hardware.Cores))
	for _, scenario := range scenarios {
		y += 32
		text(&body, 16, y, `font-weight="bold"`, scenario)
		var longest float64
		for _, s := range series[scenario] {
			longest = max(longest, spreadOf(s.values(Rate)).Max)
		}
		for _, s := range series[scenario] {
			y += rowHeight
			bar(&body, y, s.Contestant, spreadOf(s.values(Rate)), barWidth/longest)
		}
	}
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" role="img" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="13">
<title>Records a second, by scenario and contestant</title>
<rect width="100%%" height="100%%" fill="#fff"/>
%[3]s</svg>
`, chartWidth, y+rowHeight, body.Bytes()), nil
}

func bar(w *bytes.Buffer, y int, name string, rate *Spread, scale float64) {
	colour := "#afb8c1"
	if strings.HasPrefix(name, "pawl") {
		colour = "#2f81f7"
	}
	text(w, barLeft-8, y, `text-anchor="end"`, name)
	fmt.Fprintf(w, `<rect x="%d" y="%d" width="%.1f" height="14" fill="%s"/>`+"\n", barLeft, y-12, rate.Median*scale, colour)
	fmt.Fprintf(w, `<path d="M%.1f %dH%.1f" stroke="#24292f"/>`+"\n", barLeft+rate.Min*scale, y-5, barLeft+rate.Max*scale)
	text(w, barLeft+int(rate.Max*scale)+6, y, "", figure(rate.Median))
}

func text(w *bytes.Buffer, x, y int, attributes, content string) {
	fmt.Fprintf(w, `<text x="%d" y="%d" %s>%s</text>`+"\n", x, y, attributes, html.EscapeString(content))
}
