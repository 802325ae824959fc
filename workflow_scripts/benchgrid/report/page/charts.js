// Each kind of chart gives its panels for the cells that pass the filters. A panel is built when it is shown.
const FIRST_PANELS = 6;
const CHART_HEIGHT = 220;
const styleNumbers = new Map(data.styles);
const settingOf = (item) => `${item.mode}, ${item.precision}`;
const bySetting = (some) => [...grouped(some, settingOf)];
const valueOf = (cell, name) => cell.figures[name]?.value;
const varying = ["mode", "precision"].filter((name) => distinct(name).length > 1);
const RATIO_AXIS = { log: true, unit: "×", rule: 1 };

function styleOf(series, number = styleNumbers.get(series) ?? styleNumbers.size) {
  return { colour: data.colours[number % data.colours.length], marker: MARKERS[number % MARKERS.length] };
}

const SYMBOLS = Object.fromEntries(MARKERS.map((marker, at) => [marker, "●■◆▲▼✚⬢★"[at]]));
const legendOf = (entries) => html("ul", { class: "legend" }, entries.map(([name, { colour, marker }]) => html("li", {}, html("b", { style: `color: ${colour}` }, SYMBOLS[marker]), " ", name)));
const seriesIn = (some) => [...new Set(some.map((cell) => cell.series))].map((name) => [name, styleOf(name)]);
const fixedPlot = (label, chart, height = CHART_HEIGHT) => plotOf(label, () => ({ ...chart, height }), { style: `height: ${height}px` });

function xyPanel(title, xName, chart, legend, height) {
  return html("figure", {}, html("figcaption", {}, title), fixedPlot(title, chart, height), html("p", { class: "axis" }, xName), legendOf(legend));
}

function cellLane(cell, name) {
  const absent = { text: cell.outcome === "ok" ? "no figure" : cell.outcome };
  return { group: cell.workload, name: cell.series, cell, figure: cell.figures[name] ?? absent, unpaired: cell.unpaired };
}

function ratioPanels(rows, shown, title) {
  const wanted = new Set(shown);
  const lanes = rows.filter(([index]) => wanted.has(cells[index])).map(([index, metric, figure]) => {
    const cell = cells[index];
    const name = [cell.series, ...varying.map((axis) => cell[axis])].join(" ");
    return { group: cell.workload, name, cell, metric, figure: shownFigure(figure) };
  });
  return [...grouped(lanes, (lane) => lane.metric)].map(([metric, own]) => () => {
    // Against a baseline, most step times are as they were. Those wait behind the ones that changed.
    const changed = rows === data.changes && own.filter((lane) => VERDICT_COLOURS[lane.figure.verdict]).length;
    return lanesPanel(title(data.figures[metric]?.[0] ?? metric), own, RATIO_AXIS, theFirst, { first: Math.min(changed || FIRST_LANES, FIRST_LANES) });
  });
}

// The end of a variant's name, such as "+2_threads", where thread counts are an axis.
const threadsOf = (cell) => cell.variant.match(/\+\d+_threads?$/)?.[0] ?? "";
const isBase = (cell) => cell.variant === `base${threadsOf(cell)}`;
const hasControl = (cell) => cell.outcome !== "skipped" && (cell.figures.speedup ? cell.figures.speedup.interval : cell.backend !== data.over || !isBase(cell));

function speedupPanels(shown) {
  // A geomean is over the whole run, so it is left out beside only some of its models.
  const isWhole = !activeFilters().some(([name]) => ["model", "status"].includes(name));
  return bySetting(shown.filter(hasControl)).filter(([, own]) => own.some((cell) => valueOf(cell, "speedup"))).map(([setting, own]) => () => {
    const series = new Set(own.map((cell) => cell.series));
    const means = data.geomeans.filter((mean) => isWhole && mean.models > 1 && settingOf(mean) === setting && series.has(mean.series));
    const leading = means.map((mean) => ({ ...mean, name: mean.series, figure: shownFigure(mean.figure) }));
    return lanesPanel(`Speed-up over ${data.over}: ${setting}`, own.map((cell) => cellLane(cell, "speedup")), RATIO_AXIS, theTwoEnds, { leading });
  });
}

const costPanels = (name) => (shown) => bySetting(shown.filter((cell) => valueOf(cell, name))).map(([setting, own]) => () =>
  lanesPanel(setting, own.map((cell) => cellLane(cell, name)), { unit: data.figures[name][1] }, theLargest));

const markOf = (cell, x, y, said) => ({ x, y, cell, ...styleOf(cell.series), tip: `${cell.label}: ${said}` });
const withSpeedups = (shown) => shown.filter((cell) => cell.figures.speedup?.interval);

function curvePanels(shown) {
  return bySetting(withSpeedups(shown)).flatMap(([setting, own]) => {
    const series = grouped(own, (cell) => cell.series).size;
    const models = [...grouped(own, (cell) => cell.workload).values()].filter((some) => some.length === series);
    return models.length < 2 ? [] : () => {
      const lines = [...grouped(models.flat(), (cell) => cell.series)].map(([name, some]) => ({
        ...styleOf(name),
        marks: some.sort((a, b) => valueOf(a, "speedup") - valueOf(b, "speedup")).map((cell, at) => markOf(cell, (at + 1) / some.length, valueOf(cell, "speedup"), cell.figures.speedup.text)),
      }));
      const chart = { x: { percent: true, range: [0, 1.06] }, y: RATIO_AXIS, lines, marks: lines.flatMap((line) => line.marks), size: models.length > 30 ? 4 : 8 };
      return xyPanel(`${setting}: ${models.length} models`, "share of models", chart, seriesIn(own));
    };
  });
}

function costAndGainPanels(shown) {
  return bySetting(withSpeedups(shown).filter((cell) => valueOf(cell, "compile_s"))).filter(([, own]) => own.length > 1).map(([setting, own]) => () => {
    const marks = own.map((cell) => markOf(cell, valueOf(cell, "compile_s"), valueOf(cell, "speedup"), `${cell.figures.speedup.text} after ${cell.figures.compile_s.text}`));
    return xyPanel(setting, "compile time", { x: { log: true, unit: " s" }, y: RATIO_AXIS, marks, size: marks.length > 60 ? 5 : 9 }, seriesIn(own));
  });
}

function qualityPanels(shown) {
  const wanted = new Set(shown);
  return data.qualities.flatMap(({ measure, less_is_better, points }) => {
    const marks = points.filter(([index]) => wanted.has(cells[index])).map(([index, speedup, quality, said, ring]) => {
      const { low, high, text } = cells[index].figures.speedup_fp32;
      return { ...markOf(cells[index], speedup, quality, `${said}, ${text}`), low, high, ring };
    });
    if (!marks.length) return [];
    // Precisions differ most in quality, so here they have the colours.
    const precisions = [...new Set(points.map(([index]) => cells[index].precision))].map((name, at) => [name, { ...styleOf(name, at + 1), marker: "circle" }]);
    for (const mark of marks) mark.colour = new Map(precisions).get(mark.cell.precision).colour;
    const shapes = seriesIn(marks.map((mark) => mark.cell)).map(([name, style]) => [name, { ...style, colour: "inherit" }]);
    const chart = { x: RATIO_AXIS, y: { reversed: less_is_better, width: 72 }, marks };
    return () => xyPanel(`${marks[0].cell.workload}: ${measure}`, "speed-up over eager at fp32", chart, [...precisions, ...shapes]);
  });
}

function scalingPanels(shown) {
  const trained = shown.filter((cell) => cell.mode === "train" && cell.outcome === "ok" && valueOf(cell, "samples_per_s"));
  return [...grouped(trained, (cell) => `${cell.workload}, ${cell.precision}`)].filter(([, own]) => own.some((cell) => cell.devices > 1)).map(([title, own]) => () => {
    const several = grouped(own.filter((cell) => cell.devices > 1), (cell) => [cell.backend, cell.parallel + threadsOf(cell), cell.env !== "current" && cell.env].filter(Boolean).join(" "));
    const lines = [...several].map(([name, some], at) => {
      const alone = own.filter((cell) => isBase(cell) && threadsOf(cell) === threadsOf(some[0]) && cell.backend === some[0].backend && cell.env === some[0].env);
      const marks = [...alone, ...some].map((cell) => ({ ...markOf(cell, cell.devices ?? 1, valueOf(cell, "samples_per_s"), cell.figures.samples_per_s.text), ...styleOf(name, at + 1) }));
      return { name, ...styleOf(name, at + 1), marks: marks.sort((a, b) => a.x - b.x) };
    });
    const marks = lines.flatMap((line) => line.marks);
    return xyPanel(title, "devices", { x: { log: true, ticks: [...new Set(marks.map((mark) => mark.x))] }, y: { from: 0, width: 64 }, lines, marks }, lines.map((line) => [line.name, line]));
  });
}

// `lines` are names with their points. `lookOf` gives a line's style, and the cell that its marks open.
function historyPlot(label, runs, lines, lookOf, height) {
  const drawn = lines.map(([name, points]) => ({
    ...lookOf(name),
    marks: points.map(([run, value, text]) => ({ x: run, y: value, ...lookOf(name), tip: `${runs[run]}: ${name} ${text}` })),
  }));
  const steps = lines.flatMap(([name, points]) => points.filter((point) => point[3]).map(([run, , , step]) => ({ run, text: `${name && `${name}, `}${runs[run]}: ${step}` })));
  const chart = { x: { names: runs }, y: { log: true, unit: "×" }, lines: drawn, marks: drawn.flatMap((line) => line.marks), steps: steps.map((step) => step.run), size: runs.length > 30 ? 4 : 7 };
  return [fixedPlot(`${label}: ${runs.length} runs, from ${runs[0]} to ${runs.at(-1)}`, chart, height), html("ul", { class: "steps" }, steps.map((step) => html("li", {}, step.text)))];
}

function trendPanels(shown) {
  const series = new Set(shown.map((cell) => `${settingOf(cell)} ${cell.series}`));
  return data.trends.flatMap((trend) => {
    const lines = trend.lines.filter(([name, points]) => points.length && series.has(`${settingOf(trend)} ${name}`));
    return !lines.length ? [] : () => {
      const [title, references] = [`${settingOf(trend)}: geomean of ${trend.over}`, new Map(trend.references)];
      const [plot, steps] = historyPlot(title, trend.runs, lines, (name) => ({ ...styleOf(name), dashed: Boolean(references.get(name)) }));
      const legend = lines.map(([name, points]) => {
        const [run, , text] = points.at(-1);
        return [`${name} ${text}${run < trend.runs.length - 1 ? ` in ${trend.runs[run]}` : ""}${references.get(name) && ` over the ${references.get(name)} run`}`, styleOf(name)];
      });
      return html("figure", {}, html("figcaption", {}, title), plot, legendOf(legend), steps);
    };
  });
}

function moverPanels(shown) {
  const wanted = new Set(shown);
  return data.movers.filter((mover) => wanted.has(cells[mover.cell])).map(({ cell: index, runs, lines }) => () => {
    const cell = cells[index];
    return html("figure", {}, html("figcaption", {}, linkTo(cell, cell.label)), historyPlot(cell.label, runs, lines, () => ({ ...styleOf(cell.series), cell }), 140));
  });
}

const [sideA, sideB] = data.sides ?? [];
const CHARTS = {
  load: ["Latency against load", servedPanels("curve", loadPanel)],
  by_length: ["Latency by length", servedPanels("by_length", lengthPanel)],
  compared: [`${sideB} against ${sideA}`, (shown) => ratioPanels(data.compared, shown, (what) => `The ${what} of ${sideB} over that of ${sideA}`), "wide"],
  changes: ["Against the baseline", (shown) => ratioPanels(data.changes, shown, (what) => `The ${what} over the baseline's`), "wide"],
  speedup: ["Speed-ups", speedupPanels, "wide"],
  trends: ["History", trendPanels, "wide"],
  model_trends: ["The cells that moved most", moverPanels],
  quality_vs_speed: ["Quality against speed", qualityPanels],
  scaling: ["Throughput against devices", scalingPanels],
  speedup_curves: ["Speed-ups, sorted", curvePanels],
  compile_vs_speedup: ["Speed-up against compile time", costAndGainPanels],
  compile_time: ["Compile time", costPanels("compile_s"), "wide"],
  memory: ["Peak memory", costPanels("peak_mem_mb"), "wide"],
};
const hasChanged = data.changes.some(([, , figure]) => VERDICT_COLOURS[shownFigure(figure).verdict]);
// Single steps do not decide for a model under load, so speed-ups lead only if some model was not served.
const BY_PURPOSE = !servedModels.length ? ["speedup"] : ["load", "by_length", ...(data.advice.length ? ["speedup"] : [])];
const LEADING = data.compared.length ? ["compared"] : hasChanged ? ["changes", ...BY_PURPOSE] : BY_PURPOSE;

function chartSection(name, shown) {
  const [title, panelsOf, width = ""] = CHARTS[name];
  const [waiting, isLeading] = [panelsOf(shown), LEADING.includes(name)];
  if (!waiting.length) return [];
  const [panels, more] = [html("div", { class: `panels ${width}` }), html("button", { class: "more" })];
  more.onclick = () => {
    panels.append(...waiting.splice(0, FIRST_PANELS).map((build) => build()));
    Object.assign(more, { hidden: !waiting.length, textContent: `Show more: ${waiting.length} left` });
  };
  const kind = waiting.length > 1 ? "several" : "";
  more.onclick();
  const caption = html("p", { class: "quiet" }, data.captions[name]);
  return html("section", { id: `chart-${name}`, class: kind, "aria-label": title }, isLeading ? [panels, caption] : [html("h3", {}, title), caption, panels], more);
}

function drawCharts(shown) {
  byId("lead").replaceChildren(...LEADING.flatMap((name) => chartSection(name, shown)));
  const others = Object.keys(CHARTS).filter((name) => !LEADING.includes(name)).flatMap((name) => chartSection(name, shown));
  byId("other-charts").replaceChildren(...(others.length ? others : [html("p", {}, "There is nothing more to chart for these cells.")]));
  forgetRemovedPlots();
}
