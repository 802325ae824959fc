// The models that were put under load: their two charts, their advice and their tables of deployments.
const servedModels = data.serving ?? [];
const LOAD_HEIGHT = 260;
// A line is told by its colour alone, since a mark's shape says what kind of figure it is. Grey comes last.
const LINE_COLOURS = [...data.colours.slice(1), data.colours[0]];
const FIRST_DEPLOYMENTS = 8;
const DEPLOYMENT_COLUMNS = {
  cell: (each) => linkTo(cells[each.cell], each.setting),
  deployment: (each) => each.label,
  "requests/s": (each) => each.rate_text,
  padding: (each) => each.padding,
  recompiles: (each) => each.recompiles,
  "really sent": (each) => each.observed?.at(-1),
  "why it has no rate": (each) => each.why,
};

function deploymentsAmong(model, shown) {
  const wanted = new Set(shown);
  return model.deployments.filter((each) => wanted.has(cells[each.cell]));
}

// A panel for each model with deployments that have `points`. The advised one is never left out for lack of a colour.
const servedPanels = (points, panelOf) => (shown) => servedModels.flatMap((model) => {
  const isChosen = (each) => each === model.deployments[model.chosen];
  const own = deploymentsAmong(model, shown).filter((each) => each[points].length).sort((a, b) => isChosen(b) - isChosen(a));
  const drawn = own.slice(0, LINE_COLOURS.length).map((each, at) => ({ ...each, name: each.name + (isChosen(each) ? " (advised)" : ""), colour: LINE_COLOURS[at], marker: "circle" }));
  return !own.length ? [] : () => {
    const panel = panelOf(model, drawn);
    if (own.length > drawn.length) panel.append(html("p", { class: "quiet" }, `These are the first ${drawn.length} of ${own.length} deployments. The table under "What to deploy" has them all.`));
    return panel;
  };
});

const deploymentMark = (each, x, y, said, look) => ({ x, y, cell: cells[each.cell], colour: each.colour, tip: `${each.name}: ${said}`, ...look });

// Latency soars near a server's capacity, which would flatten all that is near the limit.
function latencyCap(limit, drawn) {
  const unloaded = drawn.map((each) => each.curve[0][2]);
  const highest = Math.max(limit ?? 0, ...drawn.flatMap((each) => [...each.curve, each.observed].filter(Boolean).map((point) => point[2])));
  return Math.min(1.15 * highest, limit ? 2.2 * Math.max(limit, Math.min(...unloaded)) : 10 * Math.max(...unloaded));
}

function loadPanel({ model, limit_ms: limit }, drawn) {
  const cap = latencyCap(limit, drawn);
  // The advised deployment is drawn last, over the others.
  const layers = [...drawn].reverse();
  const lineOf = (each, column) => ({ colour: each.colour, marks: each.curve.map((point) => deploymentMark(each, point[0], point[column], `replayed, ${point[3]}`, { size: 4 })) });
  const [medians, tails] = [layers.map((each) => ({ ...lineOf(each, 1), faint: true })), layers.map((each) => lineOf(each, 2))];
  const sent = layers.filter((each) => each.observed).map((each) => {
    const [rate, , p99, said] = each.observed;
    return deploymentMark(each, rate, Math.min(p99, cap), `really sent, ${said}`, { marker: p99 > cap ? "triangle" : "square", size: 10 });
  });
  const rates = layers.filter((each) => each.rate).map((each) =>
    deploymentMark(each, each.rate[0], limit ?? 0, `${each.rate_text} requests a second`, { marker: "diamond", size: 10, low: each.rate[1], high: each.rate[2] }));
  const marks = [...tails.flatMap((line) => line.marks).filter((mark) => mark.y <= cap), ...sent, ...rates];
  const y = { range: [-0.04 * cap, 1.04 * cap], unit: " ms", width: 64, rule: limit, ruleName: `limit ${limit} ms` };
  const chart = { x: { from: 0 }, y, lines: [...medians, ...tails], marks };
  const legend = drawn.map((each) => [each.name + (each.curve[0][2] > cap ? " (its p99 is above the chart)" : ""), each]);
  const panel = xyPanel(`${model}: latency against load`, "requests a second", chart, legend, LOAD_HEIGHT);
  const meanings = { diamond: limit ? "the stated rate" : "the most it can serve", square: "p99 as really sent", triangle: "p99 as really sent, above the chart" };
  const key = Object.entries(meanings).filter(([marker]) => marks.some((mark) => mark.marker === marker)).map(([marker, meaning]) => html("li", {}, `${SYMBOLS[marker]} ${meaning}`));
  const stroke = (kind, meaning) => html("li", {}, html("span", { class: `stroke ${kind}` }), ` ${meaning}`);
  panel.append(html("ul", { class: "legend" }, stroke("", "p99, replayed"), stroke("faint", "median, replayed"), key));
  return panel;
}

function lengthPanel({ model }, drawn) {
  const log = drawn.every((each) => each.by_length.every(([shortest]) => shortest > 0));
  const lines = [...drawn].reverse().map((each) => ({
    colour: each.colour,
    marks: each.by_length.map(([low, high, median, said]) => deploymentMark(each, log ? Math.sqrt(low * high) : (low + high) / 2, median, said, high > low && { low, high })),
  }));
  const chart = { x: { log }, y: { from: 0, unit: " ms", width: 64 }, lines, marks: lines.flatMap((line) => line.marks), size: 7 };
  return xyPanel(`${model}: median latency by length`, "length of a request", chart, drawn.map((each) => [each.name, each]), LOAD_HEIGHT);
}

// A column that is empty for all of them is left out.
function deploymentTable(some, without) {
  const heads = Object.keys(DEPLOYMENT_COLUMNS).filter((head) => head !== without && some.some(DEPLOYMENT_COLUMNS[head]));
  const rows = some.map((each) => heads.map((head) => DEPLOYMENT_COLUMNS[head](each)));
  return html("table", { class: "deployments" }, tableParts(heads, rows, ["cell", "deployment", "really sent", "why it has no rate"]));
}

function servedSection(model, shown) {
  const [chosen, own] = [model.deployments[model.chosen], deploymentsAmong(model, shown)];
  const advised = chosen && html("p", {}, html("strong", {}, `For ${model.model}, ship `, linkTo(cells[chosen.cell], chosen.setting), ` with ${chosen.label}:`), ` ${model.promise}.`);
  const [place, more] = [html("div"), html("button", { class: "more" }, `Show more: ${own.length - FIRST_DEPLOYMENTS} left`)];
  const list = (some) => {
    place.replaceChildren(deploymentTable(some));
    more.hidden = some.length === own.length;
  };
  more.onclick = () => {
    list(own);
    fit(place.firstChild);
  };
  list(own.slice(0, FIRST_DEPLOYMENTS));
  return html("section", { "aria-label": model.model }, advised, model.remarks.map((text) => html("p", {}, text)), own.length && [place, more]);
}

// As with other advice, the filters only choose the models. They do choose the rows of the table.
function drawServed(shown) {
  if (!servedModels.length) return;
  const models = new Set(shown.map((cell) => `${cell.mode} ${cell.model}`));
  byId("served").replaceChildren(...servedModels.filter((each) => models.has(`${each.mode} ${each.model}`)).map((each) => servedSection(each, shown)));
  byId("served").querySelectorAll("table").forEach(fit);
}
