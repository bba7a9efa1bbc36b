// Tables and canvas charts. Whatever comes from a model reaches the document through textContent alone.
"use strict";

const byId = (id) => document.getElementById(id);
const themed = (name) => getComputedStyle(document.documentElement).getPropertyValue(name);
const largest = (numbers) => numbers.reduce((a, b) => Math.max(a, b), 0);
const whole = (number) => Math.round(number).toLocaleString("en-US");
const percent = (part, all) => `${(all ? (100 * part) / all : 0).toFixed(1)}%`;

function bytes(count) {
  const unit = Math.min(Math.floor(Math.log2(Math.max(count, 1)) / 10), 3);
  return `${(count / 1024 ** unit).toFixed(unit ? 1 : 0)} ${["B", "KiB", "MiB", "GiB"][unit]}`;
}

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// A column is {title, value(row), show(value)?, text?}. Only the first rows are put in the document.
function table(host, columns, rows, { sortBy = -1, descending = true, choose, chosen } = {}) {
  const SHOWN = 300;
  const sorted = [...rows];
  if (sortBy >= 0) {
    const { value } = columns[sortBy];
    sorted.sort((a, b) => (descending ? -1 : 1) * ((value(a) > value(b)) - (value(a) < value(b))));
  }
  const heads = columns.map((column, i) => {
    const again = { sortBy: i, descending: i === sortBy ? !descending : !column.text, choose, chosen };
    const button = element("button", { textContent: column.title, onclick: () => table(host, columns, rows, again) });
    const head = element("th", { className: column.text ? "text" : "" }, button);
    if (i === sortBy) head.setAttribute("aria-sort", descending ? "descending" : "ascending");
    return head;
  });
  const lines = sorted.slice(0, SHOWN).map((row) => {
    const cells = columns.map(({ value, show = String, text }) => {
      const textContent = show(value(row), row);
      return element("td", text ? { textContent, className: "text", title: textContent } : { textContent });
    });
    const line = element("tr", { className: row === chosen ? "chosen" : "" }, ...cells);
    line.onclick = () => {
      if (!choose) return;
      host.querySelector(".chosen")?.classList.remove("chosen");
      line.classList.add("chosen");
      choose(row);
    };
    return line;
  });
  const more = rows.length > SHOWN ? `${whole(rows.length - SHOWN)} more: sort or filter to see them` : "";
  host.replaceChildren(
    element("table", {}, element("thead", {}, element("tr", {}, ...heads)), element("tbody", {}, ...lines)),
    element("div", { className: "more", textContent: more }),
  );
}

// Fills `host` with a canvas and a legend. `describe(x, y)` gives the tip for a point, or nothing.
function chart(host, height, legend, describe) {
  const canvas = element("canvas");
  const keys = Object.entries(legend).map(([name, colour]) => {
    const swatch = element("i");
    swatch.style.background = colour;
    return element("span", {}, swatch, name);
  });
  host.replaceChildren(canvas, element("div", { className: "legend" }, ...keys));
  const width = host.clientWidth;
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "11px system-ui, sans-serif";
  const tip = byId("tip");
  canvas.onmousemove = (event) => {
    tip.textContent = describe(event.offsetX, event.offsetY) ?? "";
    tip.hidden = !tip.textContent;
    tip.style.left = `${Math.max(Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20), 0)}px`;
    tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 4)}px`;
  };
  canvas.onmouseleave = () => (tip.hidden = true);
  return { canvas, pen, width };
}

function label(pen, text, x, y, align, colour = themed("--dim")) {
  pen.fillStyle = colour;
  pen.textAlign = align;
  pen.fillText(text, x, y);
}

const MARGIN = 66;

// Stacked columns of bytes. `series` maps a name to a number for each column. Where columns are narrower than a
// pixel, the tallest is drawn, so that no peak is hidden.
function stackedChart(host, series, colours, { unit, limit, describe }) {
  const names = Object.keys(series);
  const totals = series[names[0]].map((_, i) => names.reduce((sum, name) => sum + series[name][i], 0));
  const top = Math.max(largest(totals), limit ?? 0, 1);
  const [height, bottom, tall] = [190, 172, 158];
  const columnAt = (x) => {
    const [first, end] = [x, x + 1].map((edge) => Math.floor(((edge - MARGIN) * totals.length) / (width - MARGIN)));
    let best = first;
    for (let i = first; i < end; i++) if (totals[i] > totals[best]) best = i;
    return best;
  };
  const legend = Object.fromEntries(names.map((name) => [name, colours[name]]));
  const { pen, width } = chart(host, height, legend, (x) => {
    const i = columnAt(x);
    if (totals[i] === undefined) return undefined;
    const parts = names.filter((name) => series[name][i]).map((name) => `${name}: ${bytes(series[name][i])}`);
    return [`${unit} ${i}: ${bytes(totals[i])}`, describe(i), ...parts].join("\n");
  });
  for (const share of [0, 0.5, 1]) {
    pen.fillStyle = themed("--line");
    pen.fillRect(MARGIN, bottom - share * tall, width, 1);
    label(pen, bytes(share * top), MARGIN - 6, bottom - share * tall + 4, "right");
  }
  for (let x = MARGIN; x < width && totals.length; x++) {
    const i = columnAt(x);
    let y = bottom;
    for (const name of names) {
      const length = (series[name][i] / top) * tall;
      pen.fillStyle = colours[name];
      pen.fillRect(x, (y -= length), 1, length);
    }
  }
  if (limit) {
    label(pen, "limit", width, bottom - tall - 4, "right", "#d92d20");
    pen.fillRect(MARGIN, bottom - tall, width, 1.5);
  }
  label(pen, `${unit} 0`, MARGIN, height - 4, "left");
  label(pen, whole(Math.max(totals.length - 1, 0)), width, height - 4, "right");
}

// A lane for each kind of span. Spans are {lane, begin, end}, in order of time. `range` is the part that is shown.
function laneChart(host, spans, colours, range, { describe, choose, zoom }) {
  const lanes = Object.keys(colours);
  const height = lanes.length * 20 + 18;
  const timeAt = (x) => range[0] + ((x - MARGIN) / (width - MARGIN)) * (range[1] - range[0]);
  const placeOf = (time) => MARGIN + ((time - range[0]) / (range[1] - range[0])) * (width - MARGIN);
  const spanAt = (x) => (x < MARGIN ? undefined : spans.find((span) => span.end > timeAt(x)));
  const { canvas, pen, width } = chart(host, height, {}, (x) => spanAt(x) && describe(spanAt(x)));
  for (const { lane, begin, end } of spans) {
    if (end <= range[0] || begin >= range[1]) continue;
    const left = Math.max(placeOf(begin), MARGIN);
    pen.fillStyle = colours[lane];
    pen.fillRect(left, lanes.indexOf(lane) * 20, placeOf(end) - left, 17);
  }
  lanes.forEach((lane, i) => label(pen, lane, MARGIN - 6, i * 20 + 13, "right"));
  ["left", "center", "right"].forEach((align, i) => {
    const time = range[0] + (i / 2) * (range[1] - range[0]);
    label(pen, whole(time), placeOf(time), height - 4, align);
  });
  let pressedAt;
  canvas.onmousedown = (event) => (pressedAt = event.offsetX);
  canvas.onmouseup = ({ offsetX }) => {
    const edges = [pressedAt ?? offsetX, offsetX].map((x) => Math.max(x, MARGIN)).sort((a, b) => a - b);
    if (edges[1] - edges[0] > 4) zoom(edges.map(timeAt));
    else if (spanAt(offsetX)) choose(spanAt(offsetX));
  };
  canvas.ondblclick = () => zoom(undefined);
}

// A square for each tile, shaded by its bytes.
function tileChart(host, values, colour) {
  const across = Math.max(Math.ceil(Math.sqrt(values.length * 2.2)), 16);
  const side = host.clientWidth / across;
  const most = largest(values);
  const legend = { [`up to ${bytes(most)} on a tile`]: colour, none: themed("--line") };
  const { pen } = chart(host, Math.ceil(values.length / across) * side, legend, (x, y) => {
    const tile = Math.floor(y / side) * across + Math.floor(x / side);
    return tile < values.length ? `tile ${tile}: ${bytes(values[tile])}` : undefined;
  });
  const filled = side > 4 ? side - 1 : side;
  values.forEach((value, tile) => {
    pen.globalAlpha = value ? 0.3 + (0.7 * value) / most : 1;
    pen.fillStyle = value ? colour : themed("--line");
    pen.fillRect((tile % across) * side, Math.floor(tile / across) * side, filled, filled);
  });
}
