// Finds levels and tasks by parts of their names.

const FIRST_RESULTS = 12, IDLE_RESULTS = 3, MORE_RESULTS = 100;

function searchNames(column) {
  column.searched ??= column.names.map((_, level) => searchable(levelWords(column, level)));
  return column.searched;
}

function rowsCell(rows) {
  return rows === UNKNOWN_ROWS ? "" : rows ? count(rows) : html("span", { class: "unseen" }, "no rows");
}

function nameCell(name, assumed) {
  return [name, assumed.length ? html("small", {}, `at ${assumed.join(", ")}`) : ""];
}

function levelTable(column, levels) {
  const figures = column.figures?.[output] ?? {}, effects = column.effects[output];
  return tableOf(levels, [
    [column.name, "name", (at) => nameCell(column.names[at], assumedWords(column.assumed, at))],
    [expectedWords(), "number value", (at) => figureWords(figures.value?.[at])],
    ["90% range", "number", (at) => rangeWords(figures, at)],
    ["effect", "number", (at) => effects?.change[at]],
    ["95% interval", "number quiet", (at) => effects?.interval[at]],
    ["rank", "number quiet", (at) => (effects?.rank[at] ? `${count(effects.rank[at])} of ${count(effects.count)}` : "")],
    ["rows", "number quiet", (at) => rowsCell(column.rows[at])],
  ]);
}

function taskTable(tasks) {
  const { levels, rows } = data.tasks, figures = data.tasks.figures[output];
  const assumed = (task) => levels.flatMap((own, at) => assumedWords(data.columns[at].assumed, own[task]));
  return tableOf(tasks, [
    [levels.map((_, at) => data.columns[at].name).join(" · "), "name", (at) => nameCell(taskWords(at), assumed(at))],
    [expectedWords(), "number value", (at) => figureWords(figures.value[at])],
    ["90% range", "number", (at) => rangeWords(figures, at)],
    ["rows", "number quiet", (at) => rowsCell(rows[at])],
  ]);
}

// Each group is its matches, and the function that makes a table of some of them.
function foundGroups(words) {
  const fits = data.columns.map((column) => words.map((word) => Uint8Array.from(searchNames(column), (name) => fit(name, word))));
  const groups = data.columns.map((column, at) => [
    bestMatches(column.names.length, words, (level, word) => fits[at][word][level], (level) => searchNames(column)[level]),
    (levels) => levelTable(column, levels),
  ]);
  if (data.tasks && !data.forecast && words.length) {
    const { levels, rows } = data.tasks;
    const taskFit = (task, word) => levels.reduce((best, own, at) => Math.max(best, fits[at][word][own[task]]), 0);
    const name = (task) => levels.map((own, at) => searchNames(data.columns[at])[own[task]]).join(" ");
    groups.push([bestMatches(rows.length, words, taskFit, name), taskTable]);
  }
  return groups.filter(([matches]) => matches.length);
}

function shownGroup(matches, tableFor, shown) {
  const group = html("div", {}, tableFor(matches.slice(0, shown))), left = matches.length - shown;
  if (left > 0) {
    const label = left > MORE_RESULTS ? `Show ${MORE_RESULTS} more of ${count(left)}` : `Show ${left} more`;
    group.append(button(label, () => group.replaceWith(shownGroup(matches, tableFor, shown + MORE_RESULTS))));
  }
  return group;
}

function drawFinder() {
  const section = document.getElementById("finder");
  if (!section) return;
  const words = typedWords(section.querySelector("input")), groups = foundGroups(words);
  const shown = words.length ? FIRST_RESULTS : IDLE_RESULTS;
  section.classList.toggle("idle", !words.length);
  section.querySelector(".status").textContent = groups.length ? "" : "Nothing on this page has such a name.";
  section.querySelector(".results").replaceChildren(...groups.map(([matches, tableFor]) => shownGroup(matches, tableFor, shown)));
}
