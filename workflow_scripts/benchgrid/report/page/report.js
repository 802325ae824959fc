"use strict";
// Users' text reaches the page only as text nodes, never as markup.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const cells = data.rows.map((row, index) => ({ index, ...Object.fromEntries(data.columns.map((name, at) => [name, row[at]])) }));
const PAGE_ROWS = 100;
const ROW_AXES = ["mode", "precision", "variant", "env", "batch_size"];
const { speedup, speedup_fp32, ...others } = data.figures;
const FIGURES = { speedup: [`${speedup[0]} over ${data.over}`, speedup[1]], speedup_fp32, ...others };
const DOUBTFUL = ["invalid", "nondeterministic", "eager_failed"];
const NOT_OK = "any problem";
const distinct = (name) => [...new Set(cells.map((cell) => String(cell[name])))];
const backends = distinct("backend");
const axes = ROW_AXES.filter((name) => ["mode", "precision"].includes(name) || distinct(name).length > 1);
const measured = Object.keys(FIGURES).filter((name) => cells.some((cell) => cell[name] !== null));
const FILTERS = ["model", "mode", "precision", "variant", "outcome", "verdict"];
const FIRST_FIGURE = measured[0] ?? "speedup";
const state = { filters: {}, figure: FIRST_FIGURE, sort: null, descending: false, cell: null, rows: PAGE_ROWS, advice: PAGE_ROWS };
const dialog = document.querySelector("dialog");

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter((child) => child !== null && child !== ""));
  return node;
}
const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) => fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const rounded = (value) => value.toLocaleString("en", { maximumSignificantDigits: 3 });
const figure = (value, unit) => (value === null ? "" : (unit === "×" ? value.toFixed(2) : rounded(value)) + unit);
const settingOf = (cell) => [cell.backend, cell.precision, cell.variant !== "base" && cell.variant, cell.env !== "current" && cell.env, cell.batch_size && `b${cell.batch_size}`].filter(Boolean).join(" ");
const labelOf = (cell) => `${cell.model} ${cell.mode} ${settingOf(cell)}`;
const linkTo = (cell) => html("button", { class: "link", "data-cell": cell.index }, settingOf(cell));
const table = (heads, rows) => [html("thead", {}, html("tr", {}, heads.map((head) => html("th", { scope: "col" }, head)))), html("tbody", {}, rows.map((row) => html("tr", {}, row.map((value) => html("td", {}, value)))))];

// The grid

const gridRows = [...cells.reduce((rows, cell) => {
  const key = JSON.stringify([cell.model, ...ROW_AXES.map((name) => cell[name])]);
  if (!rows.has(key)) rows.set(key, { first: cell, byBackend: new Map() });
  rows.get(key).byBackend.set(cell.backend, cell);
  return rows;
}, new Map()).values()];

function matches(cell) {
  return Object.entries(state.filters).every(([name, wanted]) => {
    if (!wanted) return true;
    if (name === "model") return cell.model.toLowerCase().includes(wanted.toLowerCase());
    if (name === "outcome" && wanted === NOT_OK) return !["ok", "skipped"].includes(cell.outcome);
    return String(cell[name]) === wanted;
  });
}

function sorted(rows) {
  if (!state.sort) return rows;
  const [kind, name] = state.sort;
  const key = (row) => (kind === "backend" ? row.byBackend.get(name)?.[state.figure] : row.first[name]) ?? null;
  return [...rows].sort((one, other) => {
    const [a, b] = [key(one), key(other)];
    if (a === null || b === null) return (a === null) - (b === null);
    return (typeof a === "number" ? a - b : a.localeCompare(b)) * (state.descending ? -1 : 1);
  });
}

function gridCell(cell) {
  if (!cell) return html("td");
  const value = cell[state.figure];
  const kind = cell.outcome === "ok" ? "" : cell.outcome === "skipped" ? "skipped" : DOUBTFUL.includes(cell.outcome) ? "doubtful" : "failed";
  const ratio = state.figure === "speedup_fp32" ? state.figure : "speedup";
  const sign = cell[`${ratio}_sign`];
  const speedup = sign === 0 ? 1 : cell[ratio];
  const arrow = state.figure === ratio && sign !== null ? ["▼ ", "tie ", "▲ "][sign + 1] : "";
  const words = [{ failed: "✗ ", doubtful: "? " }[kind] ?? "", kind ? `${cell.outcome} ` : "", arrow, figure(value, FIGURES[state.figure][1]), arrow && cell.unpaired ? ", unpaired" : ""].join("").trim() || "ok";
  const changed = ["regressed", "improved"].includes(cell.verdict);
  const text = changed ? `${words} · ${cell.verdict}` : words;
  const button = html("button", { class: `${kind} ${changed ? "changed" : ""}`, "data-cell": cell.index, tabindex: -1, "aria-label": `${labelOf(cell)}: ${text}` }, text);
  if (!kind && speedup) {
    const strength = Math.min(Math.abs(Math.log2(speedup)) / 1.5, 1) * 0.55;
    button.style.background = `rgba(${speedup > 1 ? "0, 114, 178" : "230, 130, 0"}, ${strength + 0.04})`;
  }
  return html("td", { class: "cell" }, button);
}

function gridHead(kind, name) {
  const active = state.sort?.[0] === kind && state.sort[1] === name;
  const button = html("button", {}, name.replace("_", " ").replace("batch size", "batch"));
  button.onclick = () => {
    Object.assign(state, { sort: [kind, name], descending: active ? !state.descending : kind === "backend" });
    remember();
    drawGrid();
    byId("grid").querySelector("[aria-sort] button").focus();
  };
  return html("th", { scope: "col", class: kind, ...(active && { "aria-sort": state.descending ? "descending" : "ascending" }) }, button);
}

function drawGrid() {
  const rows = sorted(gridRows.filter((row) => [...row.byBackend.values()].some(matches)));
  const head = html("tr", {}, ["model", ...axes].map((name) => gridHead("axis", name)), backends.map((name) => gridHead("backend", name)));
  const body = rows.slice(0, state.rows).map((row) =>
    html("tr", {}, html("th", { scope: "row" }, row.first.model), axes.map((name) => html("td", {}, String(row.first[name] || ""))), backends.map((name) => gridCell(row.byBackend.get(name)))));
  byId("grid").replaceChildren(html("thead", {}, head), html("tbody", {}, body));
  // One tab stop for the whole grid; the arrow keys move it.
  byId("grid").querySelector(".cell button")?.setAttribute("tabindex", 0);
  byId("count").textContent = rows.length ? `${body.length} of ${rows.length} rows.` : "No cell matches these filters.";
  byId("more-cells").hidden = rows.length <= state.rows;
}

function moveInGrid(event) {
  const [down, right] = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key] ?? [];
  const from = event.target.closest("td.cell");
  if (down === undefined || !from) return;
  event.preventDefault();
  for (let row = from.parentNode.rowIndex + down, column = from.cellIndex + right; ; row += down, column += right) {
    const next = byId("grid").rows[row]?.cells[column];
    if (!next) return;
    if (next.matches(".cell")) {
      event.target.tabIndex = -1;
      next.firstChild.tabIndex = 0;
      return next.firstChild.focus();
    }
  }
}

function drawFilters() {
  const control = (label, id, node, change) => {
    node.id = id;
    node.oninput = () => {
      change(node.value);
      remember(node.type === "search" && id);
      state.rows = PAGE_ROWS;
      drawGrid();
      drawAdvice();
    };
    return html("span", {}, html("label", { for: id }, label), " ", node);
  };
  const select = (options) => html("select", {}, options.map(([value, text]) => html("option", { value }, text)));
  const filter = (label, name, node) => control(label, `filter-${name}`, node, (value) => (state.filters[name] = value));
  const choice = (label, name, more = []) => filter(label, name, select([["", "all"], ...[...more, ...distinct(name)].map((value) => [value, value])]));
  byId("filters").append(
    filter("Model", "model", html("input", { type: "search", size: 14 })),
    choice("Mode", "mode"), choice("Precision", "precision"), choice("Variant", "variant"), choice("Status", "outcome", [NOT_OK]),
    ...(distinct("verdict").length > 1 ? [choice("Change", "verdict")] : []),
    ...(measured.length ? [control("Show", "figure", select(measured.map((name) => [name, FIGURES[name][0]])), (value) => (state.figure = value))] : []),
  );
}

// What to deploy

function leadOf(advice) {
  if (advice.runner_up === null) return advice.why || "the only candidate";
  const lead = [advice.within_noise ? "a tie with " : `${((advice.lead - 1) * 100).toFixed(0)}% over `, linkTo(cells[advice.runner_up]), advice.unpaired ? ", unpaired" : "", advice.why && `; ${advice.why}`];
  if (!advice.within_noise) return lead;
  return [...lead, html("strong", {}, ", within the noise"), advice.command ? html("details", {}, html("summary", {}, "The command that settles it"), command(advice.command)) : ""];
}

function drawAdvice() {
  const { model = "", mode = "" } = state.filters;
  const wanted = data.advice.filter((each) => each.model.toLowerCase().includes(model.toLowerCase()) && [each.mode, ""].includes(mode));
  const rows = wanted.slice(0, state.advice).map((advice) => {
    const best = cells[advice.best];
    if (!best) return [advice.model, advice.mode, "nothing", "", "", "", "", "", advice.why];
    const repaid = advice.repaid ? `${advice.repaid.toLocaleString("en")} steps` : best.compile_s ? "not known to" : "no compile";
    return [advice.model, advice.mode, [linkTo(best), advice.quality && `, ${advice.quality}`], figure(best.samples_per_s, ""), figure(best.step_ms, " ms"), figure(advice.latency, " ms"), figure(best.peak_mem_mb, " MB"), repaid, leadOf(advice)];
  });
  byId("advice").replaceChildren(...table(["model", "mode", "deploy", "samples/s", "step", "latency", "memory", "compile repaid after", "lead"], rows));
  byId("more-advice").hidden = wanted.length <= state.advice;
}

// One cell

async function detailsOf(index) {
  const bytesOf = (text) => Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  const bytes = bytesOf(data.details[Math.floor(index / data.block)]);
  const block = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
  const found = block[index % data.block];
  return { ...found, samples: [...new Float32Array(bytesOf(found.samples).buffer)] };
}

// Drawn at the width that it gets, so that its text keeps its size.
function pointsChart(values, unit, label, decorate = () => []) {
  const width = Math.min(860, 0.9 * innerWidth - 44);
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const x = (at) => 84 + ((width - 92) * at) / Math.max(values.length - 1, 1);
  const y = (value) => (high === low ? 50 : 90 - (80 * (value - low)) / (high - low));
  const marks = [...new Set([low, high])].flatMap((value) => [
    svg("line", { x1: 76, x2: width, y1: y(value), y2: y(value), stroke: "var(--line)" }),
    svg("text", { x: 70, y: y(value) + 4, "text-anchor": "end" }, figure(value, unit)),
  ]);
  const dots = values.map((value, at) => svg("circle", { cx: x(at), cy: y(value), r: 2.5, fill: "var(--faster)" }, svg("title", {}, figure(value, unit))));
  const described = `${values.length} ${label}, from ${figure(low, unit)} to ${figure(high, unit)}`;
  return svg("svg", { width, viewBox: `0 0 ${width} 100`, role: "img", "aria-label": described }, marks, decorate(x, y), dots);
}

function historyChart(points) {
  const chart = pointsChart(points.map((each) => each.speedup), "×", "runs", (x, y) => [
    svg("polyline", { points: points.map((each, at) => `${x(at)},${y(each.speedup)}`).join(" "), fill: "none", stroke: "var(--faster)" }),
    ...points.flatMap((each, at) => (each.step ? [svg("line", { x1: x(at), x2: x(at), y1: 0, y2: 100, stroke: "var(--bad)", "stroke-dasharray": 3 })] : [])),
  ]);
  const steps = points.filter((each) => each.step).map((each) => html("li", {}, `${each.when}: ${each.step > 1 ? "+" : ""}${((each.step - 1) * 100).toFixed(0)}%, with ${each.why}`));
  return html("div", { id: "history" }, chart, html("p", { class: "quiet" }, `From ${points[0].when} to ${points.at(-1).when}. ${steps.length ? "Step changes:" : "No step change."}`), html("ul", {}, steps));
}

function command(text) {
  const [shown, button] = [html("pre", {}, text), html("button", { "aria-live": "polite" }, "Copy")];
  button.onclick = async () => {
    try {
      await navigator.clipboard.writeText(text);
      button.textContent = "Copied";
    } catch { // as on a page that is served without TLS
      getSelection().selectAllChildren(shown);
      button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
    }
  };
  return html("div", { class: "command" }, shown, button);
}

async function openCell(cell) {
  const found = await detailsOf(cell.index);
  if (state.cell !== labelOf(cell)) return; // the reader has gone on meanwhile
  const section = (title, items, draw) => (items.length ? [html("h3", {}, title), draw(items)] : []);
  const rows = (heads, toRow) => (items) => html("table", {}, table(heads, items.map(toRow)));
  const list = (items) => html("ul", {}, items.map((item) => html("li", {}, item)));
  const block = (text) => html("pre", {}, text);
  const holds = (proof) => (proof.holds === null ? "? not shown" : proof.holds ? "✓ holds" : "✗ broken");
  byId("cell-title").textContent = `${labelOf(cell)}: ${cell.outcome}`;
  byId("cell-body").replaceChildren(
    html("p", {}, found.reason),
    ...section("What benchgrid explain found", found.explained, block),
    ...section("To find the operator at fault", found.explained ? "" : found.explain, command),
    ...section("To repeat it", found.command, command),
    ...section("Its speed-up over time", found.history, historyChart),
    ...section("Notes", found.notes, list),
    ...section("Against the baseline", found.changes, rows(["metric", "baseline", "now", "verdict", "why"], (row) => row.map((value) => String(value ?? "")))),
    ...section(found.batches > 1 ? `Timed steps, each the mean of ${found.batches} calls` : "Timed steps, in order", found.samples, (samples) => pointsChart(samples, " ms", "steps")),
    ...section("Its last single calls, in order", found.calls, (calls) => pointsChart(calls, " ms", "calls")),
    ...section("Warm-up", found.warm_up, (steps) => html("p", {}, steps.map(([ms, compiled]) => figure(ms, " ms") + (compiled ? " (compiled)" : "")).join(", "))),
    ...section("Proofs", Object.entries(found.proofs), rows(["proof", "result", "what was seen"], ([name, proof]) => [name, holds(proof), proof.seen])),
    ...section("Graph breaks", found.breaks, rows(["where", "why"], (at) => [[`${at.file}:${at.line}`, at.code ? block(at.code) : ""], at.reason])),
    ...section("Operators that fell back to the host", found.fallbacks, list),
    ...section("Top operators", found.operators, rows(["operator", "calls per step", "ms per step"], (op) => [op.name, rounded(op.calls_per_step), rounded(op.ms_per_step)])),
    ...section("Figures", Object.entries(found.figures), (all) => html("dl", {}, all.map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, String(value)))))),
    ...section("The end of its log", found.log, block),
  );
  if (!dialog.open) dialog.showModal();
  dialog.scrollTop = 0;
}

// The view is kept in the address

function address() {
  const view = { ...state.filters, show: state.figure !== FIRST_FIGURE && state.figure, sort: state.sort?.join(":"), descending: state.descending, cell: state.cell };
  return `#${new URLSearchParams(Object.entries(view).filter(([, value]) => value))}`;
}

// What is typed into one field, letter by letter, is one step of Back.
function remember(typedInto = false) {
  if (address() === (location.hash || "#")) return;
  history[typedInto && history.state?.typedInto === typedInto ? "replaceState" : "pushState"]({ typedInto }, "", address());
}

function restore() {
  const view = new URLSearchParams(location.hash.slice(1));
  const before = JSON.stringify({ ...state, cell: null });
  const shown = (id, wanted, usual) => {
    const node = byId(id);
    if (node) node.value = !node.options || [...node.options].some((option) => option.value === wanted) ? wanted ?? usual : usual;
    return node?.value ?? usual;
  };
  const [, kind, name] = view.get("sort")?.match(/^(axis|backend):(.*)$/s) ?? [];
  const canSort = (kind === "axis" ? ["model", ...axes] : backends).includes(name);
  state.filters = Object.fromEntries(FILTERS.map((filter) => [filter, shown(`filter-${filter}`, view.get(filter), "")]));
  Object.assign(state, { figure: shown("figure", view.get("show"), FIRST_FIGURE), sort: canSort ? [kind, name] : null, descending: canSort && view.has("descending") });
  if (before !== JSON.stringify({ ...state, cell: null })) { // or the focus would be lost for nothing
    drawGrid();
    drawAdvice();
  }
  const cell = view.has("cell") && cells.find((each) => labelOf(each) === view.get("cell"));
  state.cell = cell ? labelOf(cell) : null;
  if (cell) openCell(cell);
  else dialog.close();
}

document.addEventListener("click", (event) => {
  const cell = cells[event.target.closest("[data-cell]")?.dataset.cell];
  if (cell) {
    state.cell = labelOf(cell);
    remember();
    openCell(cell);
  } else if (event.target.matches("nav a")) {
    event.preventDefault(); // its target would take the view's place in the address
    const heading = byId(event.target.hash.slice(1));
    heading.tabIndex = -1;
    heading.focus();
    heading.scrollIntoView();
  }
});
dialog.onclose = () => {
  if (dialog.open || !state.cell) return;
  state.cell = null;
  remember();
};
addEventListener("popstate", restore);
byId("grid").addEventListener("keydown", moveInGrid);
byId("more-cells").onclick = () => { state.rows += 4 * PAGE_ROWS; drawGrid(); };
byId("more-advice").onclick = () => { state.advice += 4 * PAGE_ROWS; drawAdvice(); };
drawFilters();
restore();
