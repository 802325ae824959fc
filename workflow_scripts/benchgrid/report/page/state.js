// The run's data, and what the reader has chosen to see of it, which is kept in the address.
const data = await unpacked("data").json();
const shownFigure = ([value, text, low, high, interval, verdict]) => ({ value, text, low, high, interval, verdict });
const cells = data.cells.map((row, index) => {
  const cell = { index };
  data.fields.forEach((name, at) => (cell[name] = row[at]));
  for (const name in cell.figures) cell.figures[name] = shownFigure(cell.figures[name]);
  return cell;
});
const groups = new Map(data.groups.map(([name, members]) => [name, new Set(members)]));
const distinct = (name) => [...new Set(cells.map((cell) => String(cell[name])))];
const measured = Object.keys(data.figures).filter((name) => cells.some((cell) => cell.figures[name]?.value));
const FIRST_FIGURE = measured[0] ?? "speedup";
const FILTERS = { model: "Model", mode: "Mode", precision: "Precision", backend: "Backend", variant: "Variant", env: "Env", status: "Status" };
const PAGE_ROWS = 100;
const state = { filters: {}, figure: FIRST_FIGURE, sort: null, descending: false, cell: null, rows: PAGE_ROWS, advice: PAGE_ROWS };

const activeFilters = () => Object.entries(state.filters).map(([name, wanted]) => [name, wanted.trim()]).filter(([, wanted]) => wanted);

// A test for cells, or for anything else that has these of a cell's fields.
function matcher(names = Object.keys(FILTERS)) {
  const tests = activeFilters().filter(([name]) => names.includes(name)).map(([name, wanted]) => {
    if (name === "model") return (item) => item.model.toLowerCase().includes(wanted.toLowerCase());
    return name === "status" ? (item) => groups.get(wanted).has(item.index) : (item) => item[name] === wanted;
  });
  return (item) => tests.every((test) => test(item));
}

function address() {
  const view = { ...Object.fromEntries(activeFilters()), show: state.figure !== FIRST_FIGURE && state.figure, sort: state.sort?.join(":"), descending: state.descending, cell: state.cell };
  return `#${new URLSearchParams(Object.entries(view).filter(([, value]) => value))}`;
}

// What is typed into one field, letter by letter, is one step of Back.
function remember(typedInto = false) {
  if (address() === (location.hash || "#")) return;
  history[typedInto && history.state?.typedInto === typedInto ? "replaceState" : "pushState"]({ typedInto }, "", address());
}
