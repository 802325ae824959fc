// The filters, and what each of the reader's actions does.
const NARROW = matchMedia("(max-width: 700px)");

function drawAll() {
  const [shown, active] = [cells.filter(matcher()), activeFilters()];
  const said = active.map(([name, wanted]) => (name === "status" ? wanted : `${name} ${name === "model" ? "contains" : "is"} ${wanted}`));
  byId("filtered").hidden = !active.length;
  byId("filtered").firstChild.textContent = `Filtered to ${shown.length} of ${cells.length} cells: ${said.join("; ")}.`;
  drawCharts(shown);
  drawServed(shown);
  drawAdvice(shown);
  drawGrid();
}

function setFilters(filters, typedInto = false) {
  Object.assign(state, { filters, rows: PAGE_ROWS });
  for (const name in FILTERS) if (byId(`filter-${name}`) && name !== typedInto) byId(`filter-${name}`).value = filters[name] ?? "";
  remember(typedInto);
  drawAll();
}

function drawControls() {
  const labelled = (label, node) => html("span", {}, html("label", { for: node.id }, label), " ", node);
  const select = (id, options) => html("select", { id }, options.map(([value, text]) => html("option", { value }, text)));
  for (const [name, label] of Object.entries(FILTERS)) {
    const id = `filter-${name}`;
    const options = name === "status" ? [...groups].map(([group, members]) => [group, `${group} (${members.size})`]) : distinct(name).map((value) => [value, value]);
    if (options.length < 2 && !["model", "status"].includes(name)) continue;
    const node = name === "model" ? html("input", { id, type: "search", size: 14 }) : select(id, [["", "all"], ...options]);
    node.oninput = () => setFilters({ ...state.filters, [name]: node.value }, name === "model" && name);
    byId("filters").append(labelled(label, node));
  }
  if (!measured.length) return;
  byId("show").append(labelled("Show", select("figure", measured.map((name) => [name, data.figures[name][0]]))));
  byId("figure").oninput = () => {
    state.figure = byId("figure").value;
    remember();
    drawGrid();
  };
}

function restore() {
  const view = new URLSearchParams(location.hash.slice(1));
  const chosen = () => JSON.stringify([activeFilters().sort(), state.figure, state.sort, state.descending]);
  const before = chosen();
  const shown = (id, wanted, usual) => {
    const node = byId(id);
    if (node) node.value = !node.options || [...node.options].some((option) => option.value === wanted) ? wanted ?? usual : usual;
    return node?.value ?? usual;
  };
  const [, kind, name] = view.get("sort")?.match(/^(axis|backend):(.*)$/s) ?? [];
  const canSort = (kind === "axis" ? ["model", ...axes] : backends).includes(name);
  state.filters = Object.fromEntries(Object.keys(FILTERS).map((filter) => [filter, shown(`filter-${filter}`, view.get(filter), "")]));
  Object.assign(state, { figure: shown("figure", view.get("show"), FIRST_FIGURE), sort: canSort ? [kind, name] : null, descending: canSort && view.has("descending") });
  if (before !== chosen() || !byId("grid").rows.length) drawAll(); // otherwise the focus would be lost for nothing
  const cell = view.has("cell") && cells.find((each) => each.label === view.get("cell"));
  state.cell = cell ? cell.label : null;
  if (cell) openCell(cell);
  else dialog.close();
}

document.addEventListener("click", (event) => {
  const target = event.target.closest("a, button");
  if (target?.matches(".command button")) return copy(target);
  if (!target?.matches("a[href^='#'], [data-cell]") || event.ctrlKey || event.metaKey) return;
  event.preventDefault(); // a link's target would take the view's place in the address
  const { cell, group } = target.dataset;
  if (cell) return showCell(cells[cell]);
  if (group) setFilters({ status: group });
  goTo(byId(group ? "cells" : target.hash.slice(1)));
});
dialog.onclose = () => {
  if (dialog.open || !state.cell) return;
  state.cell = null;
  remember();
};
let laidOutFor = innerWidth;
addEventListener("resize", () => {
  if (laidOutFor === innerWidth) return; // a phone's height changes as it scrolls
  laidOutFor = innerWidth;
  document.querySelectorAll("table").forEach(fit);
  redrawPlots();
});
matchMedia("(prefers-color-scheme: dark)").onchange = redrawPlots;
NARROW.onchange = () => (byId("filters").parentNode.open = !NARROW.matches);
addEventListener("popstate", restore);
byId("grid").addEventListener("keydown", moveInGrid);
byId("clear").onclick = () => setFilters({});
byId("more-cells").onclick = () => { state.rows += 4 * PAGE_ROWS; drawGrid(); };
byId("more-advice").onclick = () => { state.advice += 4 * PAGE_ROWS; drawAdvice(cells.filter(matcher())); };
NARROW.onchange();
drawControls();
restore();
