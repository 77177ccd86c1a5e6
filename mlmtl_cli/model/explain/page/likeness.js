// Maps of levels. The outermost are named first, each beside its dot if there is room.

const NAMED_DOTS = 40;

function drawMap(map, figure) {
  const width = figure.clientWidth || 480, height = Math.round(0.65 * width), all = indices(map.names.length);
  const [[left, right], [low, high]] = [extent(map.x), extent(map.y)];
  const scale = Math.min((width - 60) / (right - left), (height - 50) / (high - low));
  const dots = all.map((at) => [width / 2 + scale * (map.x[at] - (left + right) / 2), height / 2 - scale * (map.y[at] - (low + high) / 2)]);
  const caption = html("figcaption", {}, map.name), radius = all.length > NAMED_DOTS ? 2 : 3.5;
  const picture = svg("svg", { viewBox: `0 0 ${width} ${height}`, width, height, role: "img", "aria-label": `A map of ${map.name}` },
    dots.map(([cx, cy], at) => svg("circle", { cx, cy, r: radius }, svg("title", {}, map.names[at]))));
  figure.append(caption, picture);
  const taken = dots.map(([x, y]) => [x - radius, y - radius, 2 * radius, 2 * radius]);
  const isFree = ([x, y, w, h]) => x > 0 && y > 0 && x + w < width && y + h < height
    && taken.every(([ox, oy, ow, oh]) => x >= ox + ow || ox >= x + w || y >= oy + oh || oy >= y + h);
  const distance = (at) => Math.hypot(map.x[at], map.y[at]);
  for (const at of all.sort((first, second) => distance(second) - distance(first)).slice(0, NAMED_DOTS)) {
    const label = picture.appendChild(svg("text", {}, map.names[at])), length = label.getComputedTextLength(), [x, y] = dots[at];
    const places = [-7, -18, 4].flatMap((rise) => [x + 6, x - 6 - length, x - length / 2].map((start) => [start, y + rise, length, 14]));
    const place = places.find(isFree);
    if (place) taken.push(place), fill(label, { x: place[0], y: place[1] + 11 }, []);
    else label.remove();
  }
  const named = taken.length - dots.length;
  if (named < map.count) caption.append(html("span", { class: "note" }, ` (${named} of ${count(map.count)} named)`));
}

function drawMaps() {
  const box = document.querySelector("#maps .columns");
  box?.replaceChildren(...data.maps.map(() => html("figure")));
  data.maps.forEach((map, at) => drawMap(map, box.children[at]));
}
