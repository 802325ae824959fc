// The grid of cells: a column for each backend.
const ROW_AXES = ["mode", "precision", "variant", "env", "batch_size"];
const DOUBTFUL = ["invalid", "nondeterministic", "eager_failed"];
const ARROWS = { faster: "▲ ", slower: "▼ ", tie: "tie " };
const SHADES = { faster: "0, 114, 178", slower: "230, 130, 0" };
const FIGURE_KINDS = { speedup: "speedup", speedup_fp32: "speedup", compared: "ratio", over_baseline: "ratio" };
const MOST_CHANGES = 2;
const backends = distinct("backend");
const axes = ROW_AXES.filter((name) => ["mode", "precision"].includes(name) || distinct(name).length > 1);
const gridRows = [...grouped(cells, (cell) => JSON.stringify([cell.model, ...ROW_AXES.map((name) => cell[name])])).values()];

function sorted(rows) {
  if (!state.sort) return rows;
  const [kind, name] = state.sort;
  const key = (row) => (kind === "backend" ? row.find((cell) => cell.backend === name)?.figures[state.figure]?.value : row[0][name]) ?? null;
  return [...rows].sort((one, other) => {
    const [a, b] = [key(one), key(other)];
    if (a === null || b === null) return (a === null) - (b === null);
    return (typeof a === "number" ? a - b : a.localeCompare(b)) * (state.descending ? -1 : 1);
  });
}

// Its colour is about the figure that it shows, and only ratios have one.
function gridCell(cell, matches) {
  if (!cell) return html("td");
  const { value, text = "", verdict } = cell.figures[state.figure] ?? {};
  const kind = cell.outcome === "ok" ? "" : cell.outcome === "skipped" ? "skipped" : DOUBTFUL.includes(cell.outcome) ? "doubtful" : "failed";
  const isRatio = FIGURE_KINDS[state.figure] === "ratio";
  const figure = [ARROWS[verdict], text, isRatio && value && ` ${verdict}`, ARROWS[verdict] && cell.unpaired && ", unpaired"].filter(Boolean).join("");
  const words = [{ failed: "✗", doubtful: "?" }[kind], kind && cell.outcome, (value || !kind) && figure].filter(Boolean).join(" ") || "ok";
  const changes = cell.changes.filter(([metric, said]) => !(isRatio && metric === "step_ms" && said === verdict)).map((change) => change.join(" "));
  const listed = changes.length > MOST_CHANGES ? [changes[0], `and ${changes.length - 1} more`] : changes;
  const attributes = { class: `${kind} ${cell.changes.length ? "changed" : ""}`, "data-cell": cell.index, tabindex: -1, "aria-label": `${cell.label}: ${[words, ...changes].join(", ")}` };
  const button = html("button", attributes, html("span", {}, words), listed.map((change) => html("small", {}, change)));
  const shade = !kind && value && SHADES[VERDICT_COLOURS[verdict]];
  if (shade) button.style.background = `rgba(${shade}, ${0.12 + 0.45 * Math.min(Math.abs(Math.log2(value)) / 1.5, 1)})`;
  return html("td", { class: `cell ${matches(cell) ? "" : "filtered-out"}`, "data-label": cell.backend }, button);
}

function gridHead(kind, name) {
  const active = state.sort?.[0] === kind && state.sort[1] === name;
  const button = html("button", {}, name === "batch_size" ? "batch" : name);
  button.onclick = () => {
    Object.assign(state, { sort: [kind, name], descending: active ? !state.descending : kind === "backend" });
    remember();
    drawGrid();
    byId("grid").querySelector("[aria-sort] button").focus();
  };
  return html("th", { scope: "col", class: kind, ...(active && { "aria-sort": state.descending ? "descending" : "ascending" }) }, button);
}

function drawGrid() {
  const [matches, grid] = [matcher(), byId("grid")];
  const rows = sorted(gridRows.filter((row) => row.some(matches)));
  const head = html("tr", {}, ["model", ...axes].map((name) => gridHead("axis", name)), backends.map((name) => gridHead("backend", name)));
  const body = rows.slice(0, state.rows).map((row) => html("tr", {},
    html("th", { scope: "row" }, row[0].model),
    axes.map((name) => html("td", { class: `axis ${name}` }, String(row[0][name] || ""))),
    backends.map((name) => gridCell(row.find((cell) => cell.backend === name), matches))));
  grid.replaceChildren(html("thead", {}, head), html("tbody", {}, body));
  fit(grid);
  // One tab stop for the whole grid; the arrow keys move it.
  grid.querySelector(".cell:not(.filtered-out) button")?.setAttribute("tabindex", 0);
  for (const entry of byId("legend").querySelectorAll("[data-for]")) entry.hidden = entry.dataset.for !== FIGURE_KINDS[state.figure];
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
