// The heat map of two task columns: a table where names fit beside it, and otherwise a picture.

const NUMBERED_COLUMNS = 16, NAMED_COLUMNS = 60, NAMED_ROWS = 120;
const BLUES = [[236, 244, 250], [107, 174, 214], [8, 58, 120]];
const UNSEEN = [250, 214, 165];
let marksUnseen = false; // in a picture, whose cells are too small to hold a mark

function shade(share) {
  const [from, to, part] = share < 0.5 ? [BLUES[0], BLUES[1], 2 * share] : [BLUES[1], BLUES[2], 2 * share - 1];
  return from.map((start, at) => Math.round(start + part * (to[at] - start)));
}

const colour = (parts) => `rgb(${parts.join(",")})`;

// A few extreme cells, or sizes that differ many times over, would leave all the rest in one shade.
function colourScale(values) {
  const sorted = Float64Array.from(values).sort(), cut = Math.floor(sorted.length / 100);
  const low = sorted[cut], high = sorted[sorted.length - 1 - cut];
  const bend = low > 0 && high > 20 * low && !data.areChances ? Math.log : (value) => value;
  const share = (value) => (bend(Math.min(Math.max(value, low), high)) - bend(low)) / (bend(high) - bend(low) || 1);
  return { share, low: figureWords(low) + (cut ? " or less" : ""), high: figureWords(high) + (cut ? " or more" : "") };
}

// The levels of each side, the highest first, and the task of each pair of them.
function arrangedGrid(values) {
  const { columns, sides } = data.grid, levels = columns.map((at) => data.tasks.levels[at]);
  const width = data.columns[columns[1]].names.length, tasks = new Map();
  const sums = sides.map((side) => new Map(side.map((level) => [level, [0, 0]])));
  values.forEach((value, task) => {
    const own = sums.map((side, at) => side.get(levels[at][task]));
    if (!own.every(Boolean)) return;
    tasks.set(levels[0][task] * width + levels[1][task], task);
    for (const sum of own) { sum[0] += value; sum[1] += 1; }
  });
  const ranked = (side) => [...side].filter(([, sum]) => sum[1]).sort(([, a], [, b]) => b[0] / b[1] - a[0] / a[1]).map(([level]) => level);
  return { long: ranked(sums[0]), short: ranked(sums[1]), taskAt: (first, second) => tasks.get(first * width + second), tasks: [...tasks.values()] };
}

function heatTable({ long, short, taskAt }, values, scale, point) {
  const [down, across] = data.grid.columns.map((at) => data.columns[at]), isDense = short.length > NUMBERED_COLUMNS;
  const heading = (column, level, scope) => html("th", { scope, style: scope === "col" ? `width: ${99 / short.length}%` : "" }, html("span", {}, levelWords(column, level)));
  const cell = (task) => {
    if (task === undefined) return html("td");
    const share = scale.share(values[task]), mark = data.tasks.rows[task] ? "" : isDense ? "·" : "*";
    const style = `background: ${colour(shade(share))}; color: ${share > 0.66 ? "#fff" : "#000"}`;
    const node = html("td", { style }, isDense ? mark : figureWords(values[task]) + mark);
    for (const event of ["pointerenter", "click"]) node.addEventListener(event, () => point(task));
    return node;
  };
  const letters = short.reduce((sum, level) => sum + Math.max(levelWords(across, level).length, 6), 0);
  const isUpright = isDense || 8 * letters > document.body.clientWidth - 150;
  return html("table", { class: `heat${isDense ? " dense" : ""}${isUpright ? " upright" : ""}` },
    html("tr", {}, html("th"), short.map((level) => heading(across, level, "col"))),
    long.map((first) => html("tr", {}, heading(down, first, "row"), short.map((second) => cell(taskAt(first, second))))));
}

function heatPicture({ long, short, taskAt }, values, scale, point) {
  const style = `height: ${Math.min(14 * short.length, 480)}px`;
  const canvas = html("canvas", { width: long.length, height: short.length, style, role: "img", "aria-label": "The heat map" });
  const image = new ImageData(long.length, short.length);
  short.forEach((second, y) => long.forEach((first, x) => {
    const task = taskAt(first, second);
    if (task === undefined) return;
    const isMarked = marksUnseen && !data.tasks.rows[task];
    image.data.set([...(isMarked ? UNSEEN : shade(scale.share(values[task]))), 255], 4 * (y * long.length + x));
  }));
  canvas.getContext("2d").putImageData(image, 0, 0);
  for (const name of ["pointermove", "click"]) {
    canvas.addEventListener(name, ({ offsetX, offsetY }) => point(taskAt(
      long[Math.floor(long.length * offsetX / canvas.clientWidth)], short[Math.floor(short.length * offsetY / canvas.clientHeight)])));
  }
  return canvas;
}

function unseenKey(words, isNamed, columns) {
  if (isNamed) return html("span", {}, `${columns > NUMBERED_COLUMNS ? "A dot" : "*"} marks ${words}.`);
  const box = html("input", { type: "checkbox" });
  box.checked = marksUnseen;
  box.addEventListener("change", () => { marksUnseen = box.checked; drawGrid(); });
  return html("label", { class: marksUnseen ? "" : "on-screen" }, box, ` Mark in orange ${words}.`);
}

function drawGrid() {
  const section = document.getElementById("grid");
  if (!section) return;
  const figures = data.tasks.figures[output], grid = arrangedGrid(figures.value), readout = section.querySelector(".readout");
  const scale = colourScale(grid.tasks.map((task) => figures.value[task]));
  const isNamed = grid.long.length <= NAMED_ROWS && grid.short.length <= NAMED_COLUMNS;
  const point = (task) => {
    if (task === undefined) return;
    const range = rangeWords(figures, task);
    readout.replaceChildren(`${taskWords(task)}: `, html("b", {}, figureWords(figures.value[task])),
      range && ` (90% range ${range})`, data.tasks.rows[task] ? "" : ", predicted without rows of its own");
  };
  const ramp = html("i", { class: "ramp", style: `background: linear-gradient(to right, ${BLUES.map(colour).join(",")})` });
  const unseen = grid.tasks.filter((task) => !data.tasks.rows[task]).length, legend = [html("span", {}, scale.low, ramp, scale.high)];
  if (unseen) legend.push(unseenKey(`the ${count(unseen)} without rows, which are predicted from the others`, isNamed, grid.short.length));
  const [long, short] = data.grid.columns.map((at) => data.columns[at].name), [down, across] = isNamed ? [long, short] : [short, long];
  section.querySelector(".what").textContent = `The ${expectedWords()}${data.forecast ? " in each series’ next period" : ""}, `
    + `with ${down} down the side and ${across} across, the highest first.`;
  section.querySelector(".legend").replaceChildren(...legend);
  const cells = section.querySelector(".cells");
  cells.replaceChildren((isNamed ? heatTable : heatPicture)(grid, figures.value, scale, point));
  if (cells.scrollWidth > cells.clientWidth + 1) {
    section.querySelector(".legend").append(html("span", { class: "on-screen" }, "Scroll sideways for the rest."));
  }
  readout.replaceChildren();
}
