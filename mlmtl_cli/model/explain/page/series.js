// Chooses a series or a total, and shows its forecast as a chart and a table.

const FIRST_MATCHES = 8, MORE_MATCHES = 50;
let chosenCurve = 0;

function matchingCurves(words) {
  const { curves } = data.forecast, names = (data.forecast.searched ??= curves.map((curve) => searchable(curve.title)));
  return bestMatches(curves.length, words, (at, word) => fit(names[at], words[word]), (at) => names[at]);
}

function drawMatches(shown = FIRST_MATCHES) {
  const input = document.querySelector("#forecast input");
  if (!input) return;
  const matches = matchingCurves(typedWords(input)), box = document.querySelector("#forecast .matches");
  const choose = (at, { target }) => {
    chosenCurve = at;
    for (const each of box.querySelectorAll("[aria-pressed]")) each.setAttribute("aria-pressed", each === target);
    drawChosen();
  };
  box.replaceChildren(...matches.slice(0, shown).map((at) =>
    button(data.forecast.curves[at].title, (event) => choose(at, event), { "aria-pressed": at === chosenCurve })));
  if (matches.length > shown) box.append(button(`${count(matches.length - shown)} more …`, () => drawMatches(shown + MORE_MATCHES)));
  if (!matches.length) box.append(html("p", { class: "note" }, "Nothing on this page has such a name."));
}

function chooseTyped({ target }) {
  chosenCurve = matchingCurves(typedWords(target))[0] ?? chosenCurve;
  drawMatches();
  drawChosen();
}

function forecastChart(curve, width) {
  const { times, time, areDates } = data.forecast, figures = curve.figures[output];
  const x = (places) => places.map((at) => times[at]), areWhole = times.every(Number.isInteger);
  const plainTicks = (low, high, most) => roundTicks(low, high, most + 2, areWhole ? 1 : 0).map((each) => [each, String(each)]);
  return lineChart({
    width, height: width < 500 ? 240 : 320, reach: [0], xLabel: time, yLabel: data.outputs[output].label,
    lines: [{ kind: "past", x: x(curve.pastTimes), value: curve.past[output] }, { kind: "", x: x(curve.times), ...figures }],
    xTicks: areDates ? dateTicks : plainTicks, yTicks: (low, high) => numberTicks(low, high, 7),
  });
}

function drawChosen() {
  const { curves, labels, time, assumed } = data.forecast, curve = curves[chosenCurve], figures = curve.figures[output];
  const key = (kind, words) => html("span", {}, html("i", { class: kind }), words), figure = html("figure");
  const table = tableOf(indices(curve.times.length), [
    [time, "", (at) => labels[curve.times[at]]],
    ["forecast", "number value", (at) => figureWords(figures.value[at])],
    ["90% range", "number", (at) => rangeWords(figures, at)],
    ["series", "number quiet", (at) => curve.counts && count(curve.counts[at])],
  ]);
  const title = curve.title + (curve.series > 1 && chosenCurve ? ` (${count(curve.series)} series)` : "");
  document.querySelector("#forecast .chosen").replaceChildren(html("h3", {}, title), html("div", { class: "beside" }, figure, html("div", { class: "periods", tabindex: 0 }, table)));
  figure.append(forecastChart(curve, figure.clientWidth || 600));
  figure.append(html("div", { class: "legend" }, key("past", "past"), key("line", "forecast"), figures.lower && key("band", "90% range")));
  if (curve.series === 1 && assumed.length) {
    figure.append(html("p", { class: "assumed" }, `This assumes ${assumedWords(assumed, chosenCurve).join(", ")}.`));
  }
  if (curve.series > 1 && !curve.past[output].every(isKnown)) {
    figure.append(html("p", { class: "note" }, "The past has gaps where over a tenth of these series have no row."));
  }
}

function drawForecast() {
  if (!data.forecast) return;
  drawMatches();
  drawChosen();
}
