// Line charts, drawn at the size that they are shown in, so that their text stays legible on a phone.

const DAY = 864e5, LETTER_WIDTH = 7.2;

function roundTicks(low, high, most, smallest = 0) {
  const rough = Math.max((high - low) / most, smallest), power = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 5, 10].find((each) => each * power >= rough) * power, first = Math.ceil(low / step - 1e-9);
  return indices(Math.floor(high / step + 1e-9) - first + 1).map((at) => Number(((first + at) * step).toPrecision(12)) + 0);
}

function numberTicks(low, high, most) {
  const notation = Math.max(-low, high) >= 1e6 && high - low > 1e4 ? "compact" : "standard";
  const useGrouping = low < 1000 || high > 3000; // years have no comma
  return roundTicks(low, high, most).map((value) => [value, value.toLocaleString("en-US", { notation, useGrouping, maximumSignificantDigits: 12 })]);
}

// Of days since 1970.
function dateTicks(low, high, most) {
  const stamp = (day) => new Date(Math.round(day * DAY)).toISOString(), rough = (high - low) / most;
  const days = [1 / 24, 1 / 8, 1 / 4, 1 / 2, 1, 2, 7, 14].find((each) => each >= rough);
  if (days) {
    const first = Math.ceil(low / days), ticks = indices(Math.floor(high / days) - first + 1).map((at) => (first + at) * days);
    return ticks.map((day) => [day, days < 1 ? stamp(day).slice(5, 16).replace("T", " ") : stamp(day).slice(0, 10)]);
  }
  const months = [1, 2, 3, 6, 12, 24, 60, 120, 240, 600].find((each) => 30.4 * each >= rough) ?? 2400;
  const start = new Date(low * DAY), ticks = [];
  for (let month = Math.floor((12 * start.getUTCFullYear() + start.getUTCMonth()) / months) * months; ; month += months) {
    const day = new Date(0).setUTCFullYear(0, month, 1) / DAY;
    if (day > high) return ticks;
    if (day >= low) ticks.push([day, stamp(day).slice(0, months < 12 ? 7 : 4)]);
  }
}

// At round factors, on an axis of their logarithms. They read as in the tables: percentages, or odds.
function factorTicks(low, high, link) {
  const [least, most] = [low, high].map((each) => Math.exp(Math.max(Math.min(each, 40), -40)));
  let factors = roundTicks(least, most, 5);
  if (most > 6 * least) {
    const powers = indices(41).map((at) => 10 ** (at - 20)), steps = most < 200 * least ? [1, 2, 5] : [1];
    const skip = Math.ceil(Math.log10(most / least) / 6);
    factors = powers.filter((_, at) => (at - 20) % skip === 0).flatMap((power) => steps.map((each) => each * power));
  }
  const short = (value) => value.toLocaleString("en-US", { maximumSignificantDigits: 6 });
  return factors.filter((each) => each >= least && each <= most)
    .map((each) => [Math.log(each), link === "log" ? `${each > 1 ? "+" : ""}${short(100 * (each - 1))}%` : `×${short(each)}`]);
}

function extent(values) {
  const known = values.filter(isKnown), low = Math.min(...known), high = Math.max(...known);
  return high > low ? [low, high] : [low - 0.5, high + 0.5];
}

// `lines` are {kind, x, value} and perhaps {lower, upper}. `reach` holds values that the y axis must include.
function lineChart({ width, height, lines, reach, xLabel, yLabel, xTicks, yTicks }) {
  const [left, right] = extent(lines.flatMap((line) => line.x));
  let [bottom, top] = extent([...reach, ...lines.flatMap((line) => [line.value, line.lower ?? [], line.upper ?? []].flat())]);
  [bottom, top] = [bottom && bottom - 0.04 * (top - bottom), top + 0.04 * (top - bottom)];
  const across = yTicks(bottom, top), margin = 10 + LETTER_WIDTH * Math.max(1, ...across.map(([, words]) => words.length));
  const x = (value) => (margin + (width - margin - 14) * (value - left) / (right - left)).toFixed(1);
  const y = (value) => (24 + (height - 64) * (top - value) / (top - bottom)).toFixed(1);
  const parts = [
    svg("text", { x: 0, y: 13 }, yLabel),
    svg("text", { x: x((left + right) / 2), y: height - 5, "text-anchor": "middle" }, xLabel),
  ];
  for (const [value, words] of across) {
    parts.push(svg("path", { class: value ? "rule" : "zero", d: `M${x(left)} ${y(value)}H${x(right)}` }));
    parts.push(svg("text", { x: margin - 6, y: y(value), dy: 4, "text-anchor": "end" }, words));
  }
  for (const [value, words] of xTicks(left, right, Math.max((width - margin) / 90, 2.5))) {
    const half = words.length * LETTER_WIDTH / 2, place = Math.max(half, Math.min(x(value), width - half));
    parts.push(svg("path", { class: "rule", d: `M${x(value)} ${y(top)}V${y(bottom)}` }));
    parts.push(svg("text", { x: place, y: height - 24, "text-anchor": "middle" }, words));
  }
  for (const line of lines) {
    const point = (values, at) => `${x(line.x[at])} ${y(values[at])}`, all = indices(line.x.length);
    if (line.lower) {
      const outline = [...all.map((at) => point(line.upper, at)), ...all.map((at) => point(line.lower, at)).reverse()];
      parts.push(svg("path", { class: "band", "stroke-width": all.length > 1 ? 0 : 10, d: `M${outline.join("L")}Z` }));
    }
    const known = all.filter((at) => isKnown(line.value[at])), follows = (at) => isKnown(line.value[at - 1]);
    const alone = known.filter((at) => !follows(at) && !isKnown(line.value[at + 1]));
    parts.push(svg("path", { class: `line ${line.kind}`, d: known.map((at) => (follows(at) ? "L" : "M") + point(line.value, at)).join("") }));
    parts.push(svg("path", { class: `line ${line.kind} dots`, d: alone.map((at) => `M${point(line.value, at)}h0`).join("") }));
  }
  return svg("svg", { viewBox: `0 0 ${width} ${height}`, width, height, role: "img", "aria-label": `${yLabel} by ${xLabel}` }, parts);
}

function drawCurves() {
  const box = document.querySelector(`[data-output="${output}"] .curves`), curves = data.curves[output];
  if (!box) return;
  // No chart is stretched so far that a slight effect looks like a large one.
  const least = Math.max(...curves.flatMap((curve) => curve.value.map(Math.abs))) / 3;
  box.replaceChildren(...curves.map(() => html("figure")));
  curves.forEach((curve, at) => {
    const [first, last] = curve.ends, figure = box.children[at];
    const x = curve.value.map((_, step) => first + (last - first) * step / (curve.value.length - 1));
    const percentTicks = (low, high, most) => roundTicks(100 * low, 100 * high, most).map((each) => [each / 100, `${each}%`]);
    const signedTicks = (low, high) => numberTicks(low, high, 6).map(([value, words]) => [value, value > 0 ? `+${words}` : words]);
    figure.append(lineChart({
      width: figure.clientWidth || 320, height: 230, lines: [{ kind: "", x, ...curve }], reach: [-least, least],
      xLabel: curve.name, yLabel: `change in ${curve.link === "logit" ? "the odds" : data.outputs[output].label}`,
      xTicks: curve.areDates ? dateTicks : (low, high, most) => (curve.arePercentages ? percentTicks : numberTicks)(low, high, most + 2),
      yTicks: curve.link === "identity" ? signedTicks : (low, high) => factorTicks(low, high, curve.link),
    }));
  });
}
