"use strict";
const ROWS_A_PAGE = 15;
const MOST_LINES = {{ most_lines }};
const HAIR = 0.00004; // less than the step to which places on an axis are rounded
const byId = (id) => document.getElementById(id);
const embedded = (id) => JSON.parse(byId(id).textContent);

// Users' text reaches the page only through textContent, so it stays text.
function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text, className });
}

class TrialTable {
  constructor({ columns, lines }) {
    Object.assign(this, { columns, lines, start: 0, keeps: () => true, order: [...lines.keys()] });
    this.table = byId("trials");
    const headings = this.table.tHead.insertRow();
    for (const column of columns) {
      const heading = headings.appendChild(element("th", "", column.texts ? "" : "n"));
      heading.appendChild(element("button", column.name)).onclick = () => this.sort(column, heading);
    }
    byId("previous").onclick = () => this.show(this.start - ROWS_A_PAGE);
    byId("next").onclick = () => this.show(this.start + ROWS_A_PAGE);
    this.show(0);
  }

  sort({ values, texts }, heading) {
    const direction = heading.ariaSort === "ascending" ? -1 : 1;
    for (const each of heading.parentNode.children) each.ariaSort = null;
    heading.ariaSort = direction > 0 ? "ascending" : "descending";
    const collator = new Intl.Collator(undefined, { numeric: true });
    const compare = texts ? (a, b) => collator.compare(texts[a], texts[b]) : (a, b) => a - b;
    this.order.sort((first, second) => {
      const [a, b] = [values[first], values[second]];
      return a === null || b === null ? (a === null) - (b === null) : direction * compare(a, b);
    });
    this.show(0);
  }

  // Keep the rows whose line lies in a selected range on every axis that has one.
  select(axes) {
    const brushed = axes.filter((axis) => axis.constraintrange?.length);
    const inside = ({ constraintrange: ranges, values }, line) =>
      (Array.isArray(ranges[0]) ? ranges : [ranges]).some(([low, high]) => low <= values[line] && values[line] <= high);
    this.keeps = (row) => brushed.every((axis) => this.lines[row] !== null && inside(axis, this.lines[row]));
    const kept = this.show(0);
    byId("selection").textContent = brushed.length ? `${kept} of ${axes[0].values.length} selected` : "";
  }

  show(start) {
    const rows = this.order.filter(this.keeps);
    const end = Math.min(start + ROWS_A_PAGE, rows.length);
    this.start = start;
    this.table.tBodies[0].replaceChildren(...rows.slice(start, end).map((row) => this.row(row)));
    byId("shown").textContent = rows.length ? `${start + 1}–${end} of ${rows.length}` : "No trial is selected";
    byId("previous").disabled = start === 0;
    byId("next").disabled = end === rows.length;
    return rows.length;
  }

  row(row) {
    const text = ({ values, texts, digits }) => {
      const value = values[row];
      if (value === null) return "";
      return texts ? texts[value] : digits && Math.abs(value) < 10 ** digits ? value.toPrecision(digits) : value;
    };
    const state = text(this.columns[1]);
    const line = element("tr", "", row === 0 && state === "complete" ? "best" : state);
    for (const column of this.columns) {
      const cell = line.appendChild(element("td", text(column), column.texts ? "" : "n"));
      if (column.texts) cell.title = cell.textContent;
    }
    return line;
  }
}

// More lines than this are a blur, and slow without a graphics card. A selection still covers every trial.
async function drawParallel(place, trace, layout, config, table) {
  const count = trace.line.color.length;
  const leaders = MOST_LINES / 5;
  const stride = Math.ceil((count - leaders) / (MOST_LINES - leaders));
  const thinned = (values) => values.filter((_, line) => line >= count - leaders || line % stride === 0);
  const dimensions = trace.dimensions.map((axis) => ({ ...axis, values: thinned(axis.values) }));
  await Plotly.newPlot(place, [{ ...trace, dimensions, line: { ...trace.line, color: thinned(trace.line.color) } }], layout, config);
  // A finger on an axis selects, and anywhere else it scrolls.
  place.addEventListener("touchmove", (event) => event.target.closest(".axis-brush") && event.preventDefault(), { capture: true, passive: false });
  const controls = new RangeControls(place, layout.meta, trace.dimensions);
  place.on("plotly_restyle", () => {
    table.select(place.data[0].dimensions.map((axis, index) => ({ ...axis, values: trace.dimensions[index].values })));
    controls.show();
  });
}

// What a drag does, for a finger or a keyboard.
class RangeControls {
  constructor(place, labels, axes) {
    Object.assign(this, { place, labels, axes });
    byId("axis").append(...labels.map(({ name }, index) => new Option(name, index)));
    byId("axis").selectedIndex = labels.length - 1;
    byId("axis").onchange = () => this.show();
    byId("from").onchange = byId("to").onchange = () => {
      const [low, high] = ["from", "to"].map((id) => Number(byId(id).value)).sort((a, b) => a - b);
      this.restrict({ [byId("axis").value]: [low - HAIR, high + HAIR] });
    };
    byId("best").onclick = () => {
      const { values, range } = axes.at(-1); // The lines come worst first.
      this.restrict({ [axes.length - 1]: [values.at(-Math.ceil(values.length / 10)) - HAIR, range[1]] });
    };
    byId("clear").onclick = () => {
      byId("best").focus(); // A button that is disabled would lose the keyboard's place.
      this.restrict(axes.map(() => null));
    };
    this.show();
  }

  restrict(ranges) {
    const changes = Object.entries(ranges).map(([index, range]) => [`dimensions[${index}].constraintrange`, [range]]);
    Plotly.restyle(this.place, Object.fromEntries(changes));
  }

  show() {
    const index = byId("axis").value;
    const drawn = this.place.data[0].dimensions;
    const [bottom, top] = this.axes[index].range;
    const ends = drawn[index].constraintrange?.length ? drawn[index].constraintrange.flat() : [bottom, top];
    const stops = [[bottom, "the bottom"], ...this.labels[index].ticks, [top, "the top"]];
    for (const [id, end] of [["from", ends[0]], ["to", ends.at(-1)]]) {
      const isAt = ([place]) => Math.abs(place - end) < 2 * HAIR;
      const listed = stops.some(isAt) ? stops : [...stops, [end, "as in the chart"]].sort((a, b) => a[0] - b[0]);
      byId(id).replaceChildren(...listed.map((stop) => new Option(stop[1], stop[0], false, isAt(stop))));
    }
    byId("clear").disabled = !drawn.some((axis) => axis.constraintrange?.length);
  }
}

// One chart at a time, so that the page answers the reader while it draws.
async function drawCharts(table) {
  const charts = embedded("chart-data");
  const config = { responsive: true, displayModeBar: false };
  for (const place of document.querySelectorAll("[data-chart]")) {
    const { data, layout } = charts[place.dataset.chart];
    if (matchMedia("(pointer: coarse)").matches) layout.dragmode = false; // a finger scrolls the page
    await new Promise((resume) => setTimeout(resume));
    if (data[0].type === "parcoords") await drawParallel(place, data[0], layout, config, table);
    else await Plotly.newPlot(place, data, layout, config);
  }
  document.body.dataset.drawn = "true";
}

drawCharts(byId("trials") && new TrialTable(embedded("table-data")));
