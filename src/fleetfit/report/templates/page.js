"use strict";
const ROWS_A_PAGE = 15;
const MOST_LINES = {{ most_lines }};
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
  const dimensions = trace.dimensions.map((axis, index) => ({ ...axis, name: `${index}`, values: thinned(axis.values) }));
  await Plotly.newPlot(place, [{ ...trace, dimensions, line: { ...trace.line, color: thinned(trace.line.color) } }], layout, config);
  place.on("plotly_restyle", () =>
    table.select(place.data[0].dimensions.map((axis) => ({ ...axis, values: trace.dimensions[axis.name].values }))),
  );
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
