// Building the page's elements. Users' text reaches the page only as text nodes, never as markup.
const byId = (id) => document.getElementById(id);
const bytesOf = (text) => Uint8Array.fromBase64?.(text) ?? Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
const unpacked = (id) => new Response(new Blob([bytesOf(byId(id).textContent)]).stream().pipeThrough(new DecompressionStream("gzip")));

function html(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat(Infinity).filter(Boolean));
  return node;
}

function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    groups.has(key) ? groups.get(key).push(item) : groups.set(key, [item]);
  }
  return groups;
}

const linkTo = (cell, text) => html("a", { href: `#${new URLSearchParams({ cell: cell.label })}`, "data-cell": cell.index }, text);
const command = (text) => html("div", { class: "command" }, html("pre", {}, text), html("button", { "aria-live": "polite" }, "Copy"));

// Only the columns in `prose` may wrap, so that no number is broken.
function tableParts(heads, rows, prose) {
  const entry = (value, at) => html("td", { "data-label": heads[at], class: prose.includes(heads[at]) ? "prose" : "" }, value);
  return [
    html("thead", {}, html("tr", {}, heads.map((head) => html("th", { scope: "col" }, head)))),
    html("tbody", {}, rows.map((row) => html("tr", {}, row.map(entry)))),
  ];
}

// A table that is too wide shows each row as a block of labelled values.
function fit(table) {
  table.classList.remove("stacked");
  table.classList.toggle("stacked", table.offsetWidth > table.parentNode.clientWidth);
}

async function copy(button) {
  const shown = button.previousElementSibling;
  try {
    await navigator.clipboard.writeText(shown.textContent);
    button.textContent = "Copied";
  } catch { // as on a page that is served without TLS
    getSelection().selectAllChildren(shown);
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  }
}

function goTo(heading) {
  heading.tabIndex = -1;
  heading.focus({ preventScroll: true });
  scrollBy(0, heading.getBoundingClientRect().top - byId("bar").offsetHeight - 8);
}
