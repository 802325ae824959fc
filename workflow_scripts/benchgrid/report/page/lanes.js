// A chart with a line for each figure. Its names and figures are text beside the plot, so they wrap and can be links.
const FIRST_LANES = 12;
// An interval that reaches further from 1 is drawn to there.
const WIDEST = 50;
const VERDICT_COLOURS = { faster: "faster", improved: "faster", slower: "slower", regressed: "slower" };

function laneOf({ group, name, cell, figure }, startsGroup) {
  const word = ["faster", "slower"].includes(figure.verdict) ? "" : figure.verdict;
  const parts = [figure.text, figure.interval && `(${figure.interval})`, word].filter(Boolean);
  return html("div", { class: `lane ${startsGroup ? "first" : ""}` },
    html("span", { class: "group" }, startsGroup && group),
    html("span", { class: "name" }, cell ? linkTo(cell, name) : html("strong", {}, name)),
    html("span", { class: "track" }),
    html("span", { class: `value ${figure.value ? "" : "quiet"}` }, parts.map((part, at) => [at > 0 && " ", html("span", {}, part)])));
}

// `lanes` have a group, a name and a figure, and may have a cell.
function lanesChart(label, lanes, axis) {
  const rows = lanes.map((lane, at) => laneOf(lane, lane.group !== lanes[at - 1]?.group));
  const describe = () => {
    const [whole, tracks] = [chart.getBoundingClientRect(), rows.map((row) => row.querySelector(".track").getBoundingClientRect())];
    Object.assign(host.style, { left: `${tracks[0].left - whole.left}px`, width: `${Math.floor(tracks[0].width)}px` });
    const marks = lanes.map(({ group, name, cell, figure, unpaired }, at) => ({
      x: figure.value, y: tracks[at].top + tracks[at].height / 2 - whole.top, cell, unpaired,
      low: figure.low && Math.min(Math.max(figure.low, 1 / WIDEST), figure.value), high: figure.high && Math.max(Math.min(figure.high, WIDEST), figure.value),
      colour: figure.verdict ? themed(VERDICT_COLOURS[figure.verdict] ?? "quiet") : styleOf(name).colour, tip: `${cell?.label ?? `${name}, ${group}`}: ${figure.text}`,
    }));
    const height = Math.round(whole.height);
    return { x: { log: true, ...axis }, y: { hidden: true, range: [height - AXIS_HEIGHT, 0] }, marks: marks.filter((mark) => mark.x), height, size: 9 };
  };
  const host = lanes.some((lane) => lane.figure.value) && plotOf(label, describe);
  const chart = html("div", { class: "lanes", style: `padding-bottom: ${AXIS_HEIGHT}px` }, rows, host);
  return chart;
}

// With too many lanes, `choose` gives some of them and says which. A button shows more.
function lanesPanel(title, lanes, axis, choose, { leading = [], first = FIRST_LANES } = {}) {
  const panel = html("figure");
  const fill = (most) => {
    const [shown, which] = lanes.length <= 1.5 * most ? [lanes, ""] : choose(lanes, most);
    const more = html("button", { class: "more" }, "Show more");
    more.onclick = () => {
      fill(Math.max(most, FIRST_LANES) * 4);
      forgetRemovedPlots();
    };
    panel.replaceChildren(html("figcaption", {}, title), lanesChart(title, [...leading, ...shown], axis));
    if (which) panel.append(html("p", { class: "quiet" }, `${which} of ${lanes.length}. `, more));
  };
  fill(first);
  return panel;
}

const largestFirst = (lanes) => lanes.filter((lane) => lane.figure.value).sort((a, b) => b.figure.value - a.figure.value);
const theFirst = (lanes, most) => [lanes.slice(0, most), `The first ${most}`];

function theLargest(lanes, most) {
  const known = largestFirst(lanes);
  return known.length > most ? [known.slice(0, most), `The ${most} largest`] : theFirst([...known, ...lanes.filter((lane) => !lane.figure.value)], most);
}

function theTwoEnds(lanes, most) {
  const known = largestFirst(lanes);
  return known.length > most ? [[...known.slice(0, most / 2), ...known.slice(-most / 2)], `The ${most / 2} fastest and the ${most / 2} slowest`] : theLargest(lanes, most);
}
