// Draws the page, and again whenever the reader chooses something.

function drawOutput() {
  output = document.querySelector("#choice select")?.selectedIndex ?? 0;
  for (const part of document.querySelectorAll("[data-output]")) part.classList.toggle("other", Number(part.dataset.output) !== output);
  drawForecast();
  drawFinder();
  drawGrid();
  drawCurves();
}

document.documentElement.classList.add("js");
document.querySelector("#choice select")?.addEventListener("change", drawOutput);
document.querySelector("#finder input")?.addEventListener("input", drawFinder);
document.querySelector("#forecast input")?.addEventListener("input", chooseTyped);
drawOutput();
drawMaps();

let drawnWidth = innerWidth;
addEventListener("resize", () => {
  if (drawnWidth === innerWidth) return; // a phone's keyboard changes only the height
  drawnWidth = innerWidth;
  if (data.forecast) drawChosen();
  drawCurves();
  drawMaps();
});
