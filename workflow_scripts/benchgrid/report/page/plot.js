// All use of BokehJS. A plot is drawn once it is near the screen, and again when its width changes.
const MARKERS = ["circle", "square", "diamond", "triangle", "inverted_triangle", "plus", "hex", "star"];
const AXIS_HEIGHT = 22;
// Beyond so many marks, SVG is too slow.
const MOST_SVG_MARKS = 400;
const LONGEST_TICK = 20;
// Plots wait so long after others were replaced, so that typing a filter does not draw them for each letter.
const SETTLE_MS = 150;
const plots = new Map();
let library = null;
let replacedAt = -Infinity;
let drawing = Promise.resolve();

const themed = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

async function loadLibrary() {
  document.head.append(html("script", {}, await unpacked("library").text()));
}

function rangeOf(axis, values) {
  if (axis.range) return axis.range;
  const [scale, back] = axis.log ? [Math.log, Math.exp] : [Number, Number];
  const all = [...values, axis.rule, axis.from].filter(Number.isFinite).map(scale);
  const [low, high] = [all.reduce((a, b) => Math.min(a, b)), all.reduce((a, b) => Math.max(a, b))];
  const room = axis.log ? Math.max(0.07 * (high - low), 0.03) : 0.1 * (high - low || Math.abs(high) || 1);
  const ends = [axis.from ?? back(low - room), back(high + room)];
  return axis.reversed ? ends.reverse() : ends;
}

// Runs are evenly spaced. As many are named as fit, counting back from the last.
function namedTicks(names, pixels) {
  const short = names.map((name) => (name.length > LONGEST_TICK ? `${name.slice(0, 9)}…${name.slice(-10)}` : name));
  const pen = document.createElement("canvas").getContext("2d");
  pen.font = "11px system-ui";
  const widest = Math.max(...short.map((name) => pen.measureText(name).width)) + 12;
  const gap = Math.max(pixels - widest, 1) / Math.max(names.length - 1, 1);
  const ticks = names.map((_, at) => at).filter((at) => (names.length - 1 - at) % Math.ceil(widest / gap) === 0);
  return { range: [-widest / 2 / gap, names.length - 1 + widest / 2 / gap], ticks, labels: new Map(ticks.map((at) => [at, new Bokeh.PlainText({ text: short[at] })])) };
}

// The finest round values that are far enough apart. Bokeh's own ticks for a narrow logarithmic axis may leave out 1.
function logTicks([low, high], pixels, apart) {
  const decades = (steps, from, to) => Array.from({ length: to - from + 1 }, (_, at) => steps.map((step) => step * 10 ** (from + at))).flat();
  const [first, last] = [Math.floor(Math.log10(low)), Math.ceil(Math.log10(high))];
  const multiples = (step) => Array.from({ length: Math.floor(high / step) }, (_, at) => (at + 1) * step);
  const even = high / low < 3 ? decades([1, 2, 5], first - 2, first).map(multiples) : [];
  const spaced = [[1, 1.5, 2, 3, 5, 7], [1, 2, 5], [1, 3], [1]].map((steps) => decades(steps, first, last));
  const choices = [...even, ...spaced].map((ticks) => ticks.map((tick) => Number(tick.toPrecision(6))).filter((tick) => tick >= low && tick <= high));
  const areApart = (ticks) => ticks.every((tick, at) => !at || (pixels * Math.log(tick / ticks[at - 1])) / Math.log(high / low) >= Math.max(apart(tick), apart(ticks[at - 1])));
  return choices.find(areApart) ?? choices.at(-1);
}

// `apart` gives the pixels that a tick's label needs.
function styleAxis(axes, grids, axis, range, pixels, apart) {
  const ticks = axis.ticks ?? (axis.log ? logTicks(range, pixels, apart) : null);
  const ticker = ticks ? new Bokeh.FixedTicker({ ticks }) : new Bokeh.BasicTicker({ desired_num_ticks: Math.max(Math.floor(pixels / apart(0.125) / 1.5), 2) });
  const formatter = axis.percent ? new Bokeh.NumeralTickFormatter({ format: "0%" }) : new Bokeh.PrintfTickFormatter({ format: `%.7g${axis.unit ?? ""}` });
  const text = { major_label_text_color: themed("quiet"), major_label_text_font: "system-ui", major_label_text_font_size: "11px", major_label_standoff: 4 };
  const lines = { axis_line_color: themed("line"), major_tick_line_color: themed("line"), major_tick_in: 0, major_tick_out: 3, minor_tick_line_color: null };
  for (const each of axes) each.setv({ ticker, formatter, visible: !axis.hidden, major_label_overrides: axis.labels ?? new Map(), ...text, ...lines });
  for (const each of grids) each.setv({ ticker, grid_line_color: axis.hidden ? null : themed("faint") });
}

// `marks` have x, y, colour and tip, and may have a marker, a size, a cell, a ring, and an interval from low to high.
// `lines` have their marks and may be dashed or faint, and `steps` are places on the x axis.
function figureOf({ x, y, marks, lines = [], steps = [], height, size = 8 }, width) {
  const [left, right] = y.hidden ? [10, 10] : [y.width ?? 52, 8];
  const [frameWidth, frameHeight] = [width - left - right, height - AXIS_HEIGHT];
  if (x.names) x = namedTicks(x.names, frameWidth);
  const xRange = rangeOf(x, marks.flatMap((mark) => [mark.x, mark.low, mark.high]));
  const yRange = rangeOf(y, marks.map((mark) => mark.y));
  const figure = Bokeh.Plotting.figure({
    width, height, x_range: xRange, y_range: yRange, x_axis_type: x.log ? "log" : "linear", y_axis_type: y.log ? "log" : "linear",
    min_border_left: left, min_border_right: right, min_border_top: 0, min_border_bottom: AXIS_HEIGHT,
    tools: [], toolbar_location: null, context_menu: null, background_fill_color: null, border_fill_color: null, outline_line_color: null,
    output_backend: marks.length > MOST_SVG_MARKS ? "canvas" : "svg",
  });
  styleAxis(figure.xaxes, figure.xgrids, x, xRange, frameWidth, (tick) => 7 * `${tick}${x.unit ?? ""}`.length + 14);
  styleAxis(figure.yaxes, figure.ygrids, y, yRange, frameHeight, () => 24);
  const rule = (dimension, location, look) => figure.add_layout(new Bokeh.Span({ dimension, location, level: "underlay", line_color: themed("ink"), ...look }));
  if (x.rule) rule("height", x.rule);
  if (y.rule) rule("width", y.rule);
  if (y.rule && y.ruleName) figure.add_layout(new Bokeh.Label({ x: xRange[0], y: y.rule, x_offset: 4, y_offset: 2, text: y.ruleName, text_color: themed("ink"), text_font: "system-ui", text_font_size: "11px" }));
  for (const step of steps) rule("height", step, { line_color: themed("bad"), line_width: 1.5, line_dash: [2, 4] });

  const column = (some, name) => some.map((mark) => mark[name]);
  for (const line of lines) figure.line({ x: column(line.marks, "x"), y: column(line.marks, "y"), line_color: line.colour, line_width: 1.5, line_alpha: line.faint ? 0.35 : 1, line_dash: line.dashed ? "6 4" : "solid" });
  for (const [unpaired, some] of grouped(marks.filter((mark) => mark.low || (mark.low === 0 && !x.log)), (mark) => Boolean(mark.unpaired))) {
    figure.segment({ x0: column(some, "low"), x1: column(some, "high"), y0: column(some, "y"), y1: column(some, "y"), line_color: column(some, "colour"), line_width: 2.5, line_dash: unpaired ? "2 3" : "solid" });
  }
  const ringed = marks.filter((mark) => mark.ring);
  if (ringed.length) figure.scatter({ x: column(ringed, "x"), y: column(ringed, "y"), size: 18, fill_color: null, line_color: themed("ink") });

  const at = { x: column(marks, "x"), y: column(marks, "y") };
  figure.scatter({ ...at, size: marks.map((mark) => (mark.marker === "diamond" ? 1.4 : 1) * (mark.size ?? size)), marker: marks.map((mark) => mark.marker ?? "circle"), fill_color: column(marks, "colour"), line_color: null });
  // Each mark has a larger, unseen twin that a finger can find.
  const targets = figure.scatter({ ...at, size: size + 8, fill_color: null, line_color: null });
  const tooltips = (_, { index }) => html("div", { style: "color: #1b1f24; max-width: 220px; font: 12px system-ui" }, marks[index].tip);
  const execute = (_, { source }) => {
    const cell = marks[source.inspected.indices[0]]?.cell;
    if (cell) showCell(cell);
  };
  figure.add_tools(new Bokeh.HoverTool({ renderers: [targets], tooltips, limit: 3 }), new Bokeh.TapTool({ renderers: [targets], behavior: "inspect", callback: { execute } }));
  return figure;
}

function erase(plot) {
  const own = plot.figure?.document;
  if (!own) return;
  own.clear();
  Bokeh.documents.splice(Bokeh.documents.indexOf(own), 1);
}

async function draw(host) {
  await (library ??= loadLibrary());
  while (performance.now() < replacedAt + SETTLE_MS) await new Promise((resume) => setTimeout(resume, SETTLE_MS / 3));
  const plot = plots.get(host);
  if (!plot || !host.isConnected || plot.width === host.parentNode.clientWidth) return;
  erase(plot);
  plot.width = host.parentNode.clientWidth;
  host.replaceChildren();
  plot.figure = figureOf(plot.describe(), host.clientWidth);
  await Bokeh.Plotting.show(plot.figure, host);
  host.removeAttribute("aria-busy");
}

const nearTheScreen = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) drawing = drawing.then(() => draw(target)).catch(reportError);
}, { rootMargin: "200px" });

// `describe` gives the chart, once its place on the page is known.
function plotOf(label, describe, attributes = {}) {
  const host = html("div", { class: "plot", role: "img", "aria-label": label, "aria-busy": true, ...attributes });
  plots.set(host, { describe });
  nearTheScreen.observe(host);
  return host;
}

function forgetRemovedPlots() {
  for (const [host, plot] of plots) {
    if (host.isConnected) continue;
    nearTheScreen.unobserve(host);
    plots.delete(host);
    replacedAt = performance.now();
    drawing = drawing.then(() => erase(plot));
  }
}

function redrawPlots() {
  replacedAt = performance.now();
  for (const [host, plot] of plots) {
    plot.width = null;
    host.setAttribute("aria-busy", true);
    nearTheScreen.unobserve(host);
    nearTheScreen.observe(host);
  }
}
