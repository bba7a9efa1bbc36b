
// Fills the page from the reports. `view` is all that the reader has chosen.
const USES = {
  code: "#98a2b3",
  "vertex state": "#667085",
  weights: "#3b7dd8",
  activations: "#2fa36b",
  temporaries: "#9b6bd6",
  "exchange buffers": "#f0a030",
  padding: "#cfd4dc",
};
const PHASES = { compute: "#2fa36b", exchange: "#f0a030", sync: "#667085", host: "#3b7dd8" };

const reports = JSON.parse(byId("reports").textContent);
let view;

const opText = (op) => (op ? `${op.name}${op.nodes ? ` (${op.nodes})` : ""}` : "loading the weights");
const stepText = (step) => opText(view.report.ops[view.report.steps[step]?.op]);
// Where chips work side by side, this is more than the elapsed cycles.
const cyclesOfOps = () => view.report.by_kind.reduce((sum, kind) => sum + kind.cycles.total, 0);
const matches = (filter, text) => text.toLowerCase().includes(byId(filter).value.toLowerCase());

function showVerdict() {
  const { model, device, memory, cycles, advice, ...report } = view.report;
  document.title = `${model}: Tessera report`;
  const chips = device.chips > 1 ? `${device.chips} chips, each of ` : "";
  const size = `${chips}${whole(device.tiles)} tiles of ${bytes(device.bytes_per_tile)}`;
  const streamed = `${bytes(report.streamed_bytes)} in every run, for ${percent(report.streamed_cycles, cycles.total)}`;
  byId("verdict").textContent = report.streamed_bytes
    ? `${model} streams its weights on ${device.name} (${size}): ${streamed} of the cycles`
    : `${model} fits ${device.name}: ${size}`;
  const figures = [
    [whole(Math.round(report.examples_per_s)), "examples a second, modelled"],
    [bytes(memory.fullest), `fullest tile, ${percent(memory.fullest, device.bytes_per_tile)} of the limit`],
    [(memory.mean ? memory.fullest / memory.mean : 1).toFixed(2), "fullest over mean"],
    [whole(cycles.total), `modelled cycles, ${report.modelled_ms.toPrecision(3)} ms`],
    ...Object.keys(PHASES).map((phase) => [percent(cycles[phase], cycles.total), phase]),
    [percent(report.share_of_peak, 1), "of the peak"],
    [whole(report.host_steps), "host steps"],
  ];
  byId("figures").replaceChildren(
    ...figures.map(([figure, caption]) => element("div", {}, element("b", {}, figure), element("span", {}, caption))),
  );
  byId("advice").replaceChildren(...advice.map((line) => element("li", {}, line)));
}

function showMemory() {
  const { tile_uses: uses, device } = view.report;
  stackedChart(byId("memory"), Object.fromEntries(Object.keys(USES).map((use) => [use, uses[use]])), USES, {
    unit: "tile",
    limit: byId("to-limit").checked ? device.bytes_per_tile : undefined,
    describe: (tile) => `on chip ${Math.floor(tile / device.tiles)}, at its fullest`,
  });
}

function showLiveness() {
  const { steps } = view.report;
  const uses = [...(byId("with-weights").checked ? ["weights"] : []), "activations", "temporaries", "exchange buffers"];
  const series = Object.fromEntries(uses.map((use) => [use, steps.map((step) => step.live[use])]));
  stackedChart(byId("liveness"), series, USES, {
    unit: "step",
    describe: (step) => `${stepText(step)}\nmost on one tile: ${bytes(steps[step].live_fullest)}`,
  });
}

function listSpans(report) {
  let end = 0;
  return report.steps.flatMap(({ kind, cycles, runs }, step) =>
    ["sync", "host", "exchange", "compute"]
      .filter((lane) => kind !== "setup" && cycles[lane])
      .map((lane) => ({ lane, step, begin: end, end: (end += cycles[lane] * runs) })),
  );
}

function showTimeline() {
  laneChart(byId("timeline"), view.spans, PHASES, view.range ?? [0, view.spans.at(-1)?.end || 1], {
    describe: ({ lane, step, begin, end }) => `${stepText(step)}\nstep ${step}: ${whole(end - begin)} cycles of ${lane}`,
    choose: ({ step }) => {
      view.op = view.report.ops[view.report.steps[step].op];
      byId("op-filter").value = view.op.nodes || view.op.name;
      view.total = undefined;
      showTotals();
      showOps();
    },
    zoom: (range) => {
      view.range = range;
      showTimeline();
    },
  });
}

// Zooms the timeline to an op, and shows the tensor that it makes.
function chooseOp(op) {
  const spans = view.spans.filter(({ step }) => step >= op.first_step && step <= op.last_step);
  view.op = op;
  view.range = spans.length ? [spans[0].begin, spans.at(-1).end] : undefined;
  const made = ({ use, first_step: step }) => use === "activations" && step >= op.first_step && step <= op.last_step;
  view.tensor = view.report.tensors.find(made) ?? view.tensor;
  showTimeline();
  showTensors();
  showMap();
}

// Choosing a total lists the ops behind it.
function showTotals() {
  for (const key of ["kind", "layer"]) {
    const columns = [
      { title: key, value: (total) => total.name, text: true },
      { title: "ops", value: (total) => total.ops, show: whole },
      { title: "cycles", value: (total) => total.cycles.total, show: whole },
      { title: "share", value: (total) => total.cycles.total, show: (part) => percent(part, cyclesOfOps()) },
      { title: "exchange", value: ({ cycles }) => cycles.exchange / (cycles.total || 1), show: (x) => percent(x, 1) },
    ];
    const choose = (total) => {
      view.total = view.total?.chosen === total ? undefined : { key, chosen: total };
      showTotals();
      showOps();
    };
    table(byId(`by-${key}`), columns, view.report[`by_${key}`], { sortBy: 2, choose, chosen: view.total?.chosen });
  }
}

function showChips() {
  const { chips, pipeline, cycles } = view.report;
  byId("several-chips").style.display = chips.length > 1 ? "" : "none";
  byId("pipeline").hidden = !pipeline;
  const columns = [
    { title: "chip", value: (chip) => chip.chip },
    { title: "replica", value: (chip) => chip.replica },
    { title: "GFLOP", value: (chip) => chip.flops / 1e9, show: (x) => x.toPrecision(3) },
    { title: "busy", value: (chip) => chip.busy_cycles, show: (busy) => percent(busy, cycles.total) },
    { title: "weights", value: (chip) => chip.weight_bytes, show: bytes },
    { title: "fullest tile", value: (chip) => chip.fullest, show: bytes },
  ];
  table(byId("chips"), columns, chips);
  if (!pipeline) return;
  const line = (beats, chip) =>
    `chip ${String(chip).padEnd(2)} ${beats} ${whole(pipeline.beat_cycles[chip])} cycles a beat` +
    (chip === pipeline.slowest_chip ? ", the slowest stage" : "");
  byId("pipeline-summary").textContent =
    `${percent(pipeline.bubbles, 1)} bubbles; F forward, B backward, # both, U update`;
  byId("pipeline-picture").textContent = pipeline.picture.map(line).join("\n");
}

function showOps() {
  const { ops, device } = view.report;
  const columns = [
    { title: "step", value: (op) => op.first_step },
    { title: "op", value: (op) => op.name, text: true },
    { title: "ONNX nodes", value: (op) => op.nodes, text: true },
    { title: "cycles", value: (op) => op.cycles.total, show: whole },
    { title: "share", value: (op) => op.cycles.total, show: (part) => percent(part, cyclesOfOps()) },
    ...Object.keys(PHASES).map((phase) => ({ title: phase, value: (op) => op.cycles[phase], show: whole })),
    { title: "tiles", value: (op) => op.tiles, show: whole },
    { title: "moved", value: (op) => op.bytes_moved, show: bytes },
    ...(device.chips > 1 ? [{ title: "chip", value: (op) => op.chip }] : []),
  ];
  const inTotal = (op) => !view.total || op[view.total.key] === view.total.chosen.name;
  const rows = ops.filter((op) => inTotal(op) && matches("op-filter", opText(op)));
  table(byId("ops"), columns, rows, { sortBy: 3, choose: chooseOp, chosen: view.op });
}

function showTensors() {
  const columns = [
    { title: "name", value: (tensor) => tensor.name, text: true },
    { title: "use", value: (tensor) => tensor.use, text: true },
    { title: "size", value: (tensor) => tensor.bytes, show: bytes },
    { title: "tiles", value: (tensor) => tensor.tiles, show: whole },
    { title: "live", value: (tensor) => tensor.first_step, show: (first, tensor) => `${first}\u2013${tensor.last_step}` },
  ];
  const choose = (tensor) => {
    view.tensor = tensor;
    showMap();
  };
  const rows = view.report.tensors.filter((tensor) => matches("tensor-filter", tensor.name));
  table(byId("tensors"), columns, rows, { sortBy: 2, choose, chosen: view.tensor });
}

function showMap() {
  const { tensor } = view;
  byId("map-title").textContent = tensor ? `${tensor.name} over the tiles` : "No tensors";
  if (!tensor) return byId("map").replaceChildren();
  const values = tensor.map.flatMap((value, i) => (i % 2 ? [] : Array(tensor.map[i + 1]).fill(value)));
  return tileChart(byId("map"), values, USES[tensor.use]);
}

function showCharts() {
  [showMemory, showLiveness, showTimeline, showMap].forEach((show) => show());
}

function showReport(report) {
  const tensor = report.tensors.reduce((a, b) => (b.bytes > a.bytes ? b : a), report.tensors[0]);
  view = { report, tensor, spans: listSpans(report) };
  [...byId("tabs").children].forEach((tab, i) => tab.setAttribute("aria-pressed", reports[i] === report));
  [showVerdict, showChips, showTotals, showOps, showTensors, showCharts].forEach((show) => show());
}

// Ops are matched by the first ONNX node that they come from, which fusion leaves alone.
function compareOps() {
  const rows = new Map();
  reports.forEach(({ ops }, side) => {
    for (const op of ops) {
      const node = op.nodes.split(", ")[0] || op.name;
      if (!rows.has(node)) rows.set(node, { node, cycles: [0, 0] });
      rows.get(node).cycles[side] += op.cycles.total;
    }
  });
  const signed = (_, { cycles }) => `${cycles[1] > cycles[0] ? "+" : ""}${whole(cycles[1] - cycles[0])}`;
  const columns = [
    { title: "ONNX node", value: (row) => row.node, text: true },
    { title: "A", value: (row) => row.cycles[0], show: whole },
    { title: "B", value: (row) => row.cycles[1], show: whole },
    { title: "change", value: (row) => Math.abs(row.cycles[1] - row.cycles[0]), show: signed },
  ];
  table(byId("compared-ops"), columns, [...rows.values()], { sortBy: 3 });
}

function showComparison() {
  const rows = [
    ["tiles", (r) => r.tiles, whole],
    ["fullest tile", (r) => r.memory.fullest, bytes],
    ["mean tile", (r) => r.memory.mean, bytes],
    ["examples a second", (r) => Math.round(r.examples_per_s), whole],
    ["modelled ms", (r) => r.modelled_ms, (ms) => ms.toPrecision(3)],
    ["modelled cycles", (r) => r.cycles.total, whole],
    ...Object.keys(PHASES).map((phase) => [`${phase} cycles`, (r) => r.cycles[phase], whole]),
    ["bytes moved", (r) => r.bytes_moved, bytes],
    ["weights streamed", (r) => r.streamed_bytes, bytes],
    ["host steps", (r) => r.host_steps, whole],
  ].map(([name, figure, show]) => ({ name, show, values: reports.map(figure) }));
  const columns = [
    { title: "figure", value: (row) => row.name, text: true },
    ...["A", "B"].map((title, i) => ({ title, value: (row) => row.values[i], show: (value, row) => row.show(value) })),
    { title: "B / A", value: ({ values }) => values[1] / values[0], show: (x) => (isFinite(x) ? x.toFixed(2) : "") },
  ];
  table(byId("compared-totals"), columns, rows);
  compareOps();
  const tab = (report, i) =>
    element("button", { onclick: () => showReport(report) }, `${"AB"[i]}: ${report.model} on ${report.device.name}`);
  byId("tabs").replaceChildren(...reports.map(tab));
  byId("comparison").hidden = false;
}

byId("to-limit").onchange = showMemory;
byId("with-weights").onchange = showLiveness;
byId("op-filter").oninput = showOps;
byId("tensor-filter").oninput = showTensors;
addEventListener("resize", showCharts);
if (reports.length > 1) showComparison();
showReport(reports[0]);
