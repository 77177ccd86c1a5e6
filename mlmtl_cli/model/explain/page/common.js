"use strict";
// Users' text reaches the page only as text nodes and attribute values, never as markup.

const data = JSON.parse(document.getElementById("data").textContent);
const UNKNOWN_ROWS = -1;
let output = 0; // the target or the class that is shown

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}

function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function button(label, action, attributes = {}) {
  const node = html("button", { type: "button", ...attributes }, label);
  node.addEventListener("click", action);
  return node;
}

const count = (value) => value.toLocaleString("en-US");
const indices = (length) => Array.from({ length }, (_, at) => at);
const isKnown = (value) => value !== null && value !== undefined;

function figureWords(value, isWhole = false) {
  if (!isKnown(value)) return "";
  if (data.areChances) {
    if (value < 0.001 || value > 0.999) return value < 0.5 ? "<0.1%" : ">99.9%";
    return `${(100 * value).toFixed(value < 0.0995 || value > 0.99 ? 1 : 0)}%`;
  }
  const size = Math.abs(value), digits = data.outputs[output].digits;
  if (value && (size < 1e-4 || size >= 1e15)) return value.toExponential(digits - 1);
  const decimals = isWhole || !value ? 0 : Math.max(digits - 1 - Math.floor(Math.log10(size)), 0);
  return value.toLocaleString("en-US", { minimumFractionDigits: decimals, maximumFractionDigits: decimals });
}

function rangeWords(figures, at) {
  const ends = [figures.lower?.[at], figures.upper?.[at]];
  return ends.every(isKnown) ? ends.map((end) => figureWords(end, ends.every(Number.isInteger))).join(" to ") : "";
}

const expectedWords = () => `${data.areChances ? "chance of" : "expected"} ${data.outputs[output].label}`;
const assumedWords = (assumed, at) => assumed.map((each) => `${each.name} = ${each.words[each.at[at]]}`);

// A bare number does not say what it is the number of.
function levelWords(column, level) {
  return /^[\d.]+$/.test(column.names[level]) ? `${column.name} ${column.names[level]}` : column.names[level];
}

const taskWords = (task) => data.tasks.levels.map((own, at) => levelWords(data.columns[at], own[task])).join(" · ");

// Letter case, accents and the marks that keep a name's direction do not count in a search.
const searchable = (text) => text.normalize("NFKD").replace(/[\u0300-\u036f\u2068\u2069·]/g, "").toLowerCase();
const typedWords = (input) => searchable(input.value).split(/[\s,]+/).filter(Boolean);

// How well a name answers a typed word: 2 for a whole word of it, 1 for a part, 0 for not at all.
function fit(name, word) {
  return name.includes(word) ? 1 + ` ${name} `.includes(` ${word} `) : 0;
}

// Those of `size` things that answer every word, the best first. `name` breaks ties for the phrase as typed.
function bestMatches(size, words, fitOf, name) {
  const scores = new Float32Array(size), found = [], phrase = ` ${words.join(" ")} `;
  for (let at = 0; at < size; at++) {
    if (words.every((word, which) => { const own = fitOf(at, which); scores[at] += own; return own; })) found.push(at);
  }
  if (words.length > 1) for (const at of found) scores[at] += ` ${name(at).replace(/\s+/g, " ")} `.includes(phrase);
  return found.sort((first, second) => scores[second] - scores[first]);
}

// `columns` are [heading, class, cell of a row]. One whose cells are all empty is left out.
function tableOf(rows, columns) {
  const kept = columns.map(([heading, kind, cell]) => [heading, kind, rows.map(cell)]).filter((each) => each[2].some(Boolean));
  const cell = ([heading, kind, cells], at) => html("td", { class: kind, ...(kind === "name" ? {} : { "data-label": heading }) }, cells[at]);
  return html("table", {},
    html("tr", {}, kept.map(([heading, kind]) => html("th", { class: kind.split(" ")[0] }, heading))),
    rows.map((_, at) => html("tr", {}, kept.map((column) => cell(column, at)))));
}
