// A live chart of the last minutes, as lines or as stacked bars. Pointing at it shows that moment's values.
import { h, svg, update } from "./dom.js";
import { span } from "./format.js";
import { clock, now } from "./time.js";

const margin = { left: 58, top: 8, bottom: 20 };
const minute = 60_000;
// Points further apart than this were not watched in between, and are not joined.
const longestStep = 5000;

function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [1, 2, 3, 4, 6, 8, 10].find((step) => step * unit >= value);
}

function unbroken(points) {
  const runs = [];
  points.forEach((point, i) => (i > 0 && point.time - points[i - 1].time <= longestStep ? runs.at(-1).push(point) : runs.push([point])));
  return runs;
}

function lines(points, series, x, y) {
  return series.flatMap(({ value, tone }) => unbroken(points).flatMap((run) => {
    const path = run.map((point) => `${x(point.time).toFixed(1)},${y(value(point)).toFixed(1)}`).join("L");
    return [
      svg("path", { class: `area ${tone}`, d: `M${x(run[0].time)},${y(0)}L${path}V${y(0)}Z` }),
      svg("path", { class: `stroke ${tone}`, d: `M${path}` }),
    ];
  }));
}

function bars(points, series, x, y) {
  const width = Math.max(1, 0.7 * (x(1000) - x(0)));
  const floors = points.map(() => 0);
  return series.map(({ value, tone }) => {
    const boxes = points.map((point, i) => {
      const bottom = y(floors[i]);
      return `M${x(point.time)},${bottom}V${y((floors[i] += value(point)))}h${-width}V${bottom}Z`;
    });
    return svg("path", { class: `bar ${tone}`, d: boxes.join("") });
  });
}

// least is the lowest that the top of the scale may be. A series is {name, tone, value: point => number},
// and may have a total, which the legend shows while no moment is pointed at.
export function chart({ label, format, least, stacked = false }) {
  const plot = svg("svg", { class: "chart", role: "img", "aria-label": label });
  const legend = h("div", { class: "legend" });
  let points = [], series = [], pointer = null;

  function draw() {
    const { width, height } = plot.getBoundingClientRect();
    const end = points.at(-1)?.time ?? now();
    const length = minute * Math.max(1, Math.ceil((end - (points[0]?.time ?? end)) / minute));
    const peaks = points.map((point) => series.reduce((peak, s) => (stacked ? peak + s.value(point) : Math.max(peak, s.value(point))), 0));
    const top = roundUp(Math.max(least, ...peaks));
    const x = (time) => width - ((end - time) / length) * (width - margin.left);
    const y = (value) => margin.top + (1 - value / top) * (height - margin.top - margin.bottom);
    const pointed = pointer !== null && (points.find((point) => x(point.time) >= pointer) ?? points.at(-1));

    update(plot,
      [0, top / 2, top].flatMap((value) => [
        svg("line", { x1: margin.left, x2: width, y1: y(value), y2: y(value) }),
        svg("text", { x: margin.left - 7, y: y(value) + 4, "text-anchor": "end" }, format(value)),
      ]),
      svg("text", { x: margin.left, y: height - 3 }, `${span(length).replace(" 0s", "")} ago`),
      svg("text", { x: width, y: height - 3, "text-anchor": "end" }, clock(pointed ? pointed.time : end)),
      (stacked ? bars : lines)(points, series, x, y),
      pointed && svg("line", { class: "cursor", x1: x(pointed.time), x2: x(pointed.time), y1: y(0), y2: y(top) }));
    const shown = pointed || points.at(-1);
    update(legend, series.map(({ name, tone, value, total }) =>
      h("span", { class: tone }, name, shown && h("b", {}, format(pointed ? value(pointed) : total ?? value(shown))))));
  }

  new ResizeObserver(() => plot.isConnected && draw()).observe(plot);
  plot.addEventListener("pointermove", (event) => {
    pointer = event.clientX - plot.getBoundingClientRect().left;
    draw();
  });
  plot.addEventListener("pointerleave", () => {
    pointer = null;
    draw();
  });
  return {
    element: h("div", { class: "plot" }, plot, legend),
    show(nextPoints, nextSeries) {
      [points, series] = [nextPoints, nextSeries];
      draw();
    },
  };
}
