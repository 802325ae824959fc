// What a cell opens to.
const dialog = document.querySelector("dialog");
const DRIFT = "The two step times are from different runs, and the host's speed may have drifted between them. The ratio and verdict come from the cell's speed over its control, which does not drift.";

async function detailsOf(index) {
  const block = await unpacked(`details-${Math.floor(index / data.block)}`).json();
  const found = block[index % data.block];
  return { ...found, samples: [...new Float32Array(bytesOf(found.samples).buffer)] };
}

function timesPlot(times, what) {
  const text = (ms) => `${Number(ms.toPrecision(4))} ms`;
  const marks = times.map((ms, at) => ({ x: at + 1, y: ms, colour: data.colours[1], tip: text(ms) }));
  const ticks = [...new Set([1, Math.ceil(times.length / 2), times.length])];
  const label = `${times.length} ${what}, from ${text(Math.min(...times))} to ${text(Math.max(...times))}`;
  return fixedPlot(label, { x: { ticks }, y: { unit: " ms", width: 72 }, marks, size: 5 }, 130);
}

async function openCell(cell) {
  const found = await detailsOf(cell.index);
  if (state.cell !== cell.label) return; // the reader has gone on meanwhile
  const section = (id, title, items, draw) => (items?.length ? html("section", { id }, html("h3", {}, title), draw(items)) : []);
  const table = (heads, prose, toRow = (row) => row) => (items) => html("table", {}, tableParts(heads, items.map(toRow), prose));
  const verdicts = (before, now) => table(["metric", "verdict", "ratio", before, now, "why"], ["why"]);
  const list = (items) => html("ul", {}, items.map((item) => html("li", {}, item)));
  const block = (text) => html("pre", {}, text);
  const holds = (proof) => (proof.holds === null ? "? not shown" : proof.holds ? "✓ holds" : "✗ broken");
  const figure = ([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value));
  byId("cell-title").textContent = `${cell.label}: ${cell.title}`;
  byId("cell-body").replaceChildren(...[
    html("p", {}, found.reason),
    section("comparison", `${sideB} against ${sideA}`, found.compared, verdicts(sideA, sideB)),
    section("verdicts", "Against the baseline", found.changes, (rows) => [verdicts("baseline", "now")(rows), found.drifted && html("p", { class: "quiet" }, DRIFT)]),
    section("under-load", "Under load", servedModels.flatMap((model) => deploymentsAmong(model, [cell])), (own) => deploymentTable(own, "cell")),
    section("explained", "What benchgrid explain found", found.explained, block),
    section("commands", "Commands", found.steps, (steps) => steps.map(([sentence, ...texts]) => [html("p", {}, sentence), texts.map(command)])),
    section("history", "Its speed-up over time", found.history?.lines, (lines) => historyPlot("Its speed-up", found.history.runs, lines, () => styleOf(cell.series), 140)),
    section("notes", "Notes", found.notes, list),
    section("samples", found.batches > 1 ? `Timed steps, each the mean of ${found.batches} calls` : "Timed steps, in order", found.samples, (times) => timesPlot(times, "steps")),
    section("calls", "Its last single calls, in order", found.calls, (times) => timesPlot(times, "calls")),
    section("warm-up", "Warm-up", found.warm_up, (steps) => html("p", {}, steps.map(([ms, compiled]) => `${ms} ms${compiled ? " (compiled)" : ""}`).join(", "))),
    section("proofs", "Proofs", Object.entries(found.proofs), table(["proof", "result", "what was seen"], ["what was seen"], ([name, proof]) => [name, holds(proof), proof.seen])),
    section("breaks", "Graph breaks", found.breaks, table(["where", "why"], ["where", "why"], (at) => [[`${at.file}:${at.line}`, at.code && block(at.code)], at.reason])),
    section("fallbacks", "Operators that fell back to the host", found.fallbacks, list),
    section("operators", "Top operators", found.operators, table(["operator", "calls per step", "ms per step"], ["operator"])),
    section("figures", "Its row of results.csv", Object.entries(found.figures), (all) => html("dl", {}, all.map(figure))),
    section("log", "The end of its log", found.log, block),
  ].flat());
  forgetRemovedPlots();
  if (!dialog.open) dialog.showModal();
  dialog.querySelectorAll("table").forEach(fit);
  dialog.scrollTop = 0;
}

function showCell(cell) {
  state.cell = cell.label;
  remember();
  openCell(cell);
}
