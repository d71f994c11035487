// Chart.js, in the page's own colours.

export const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

export function line(data, name, more = {}) {
  const ink = colour(name);
  const dots = { pointRadius: data.length === 1 ? 3 : 0, pointBackgroundColor: ink };
  return { data, borderColor: ink, backgroundColor: `${ink}22`, borderWidth: 2, ...dots, ...more };
}

export function axis({ ticks, ...more }, gridded = false) {
  return {
    type: "linear",
    border: { display: false },
    grid: { display: gridded, color: colour("line"), drawTicks: false },
    ticks: { color: colour("faint"), padding: 6, maxRotation: 0, ...ticks },
    ...more,
  };
}

/** Draws on `canvas`, unless it already shows this. `tooltip` holds Chart.js's options for one. */
export function plot(canvas, datasets, scales, tooltip = { enabled: false }, plugins = []) {
  const shown = JSON.stringify([datasets, scales]);
  if (canvas.shown === shown) return;
  canvas.shown = shown;
  Chart.defaults.font = { ...Chart.defaults.font, family: getComputedStyle(canvas).fontFamily, size: 11 };
  const options = {
    animation: false,
    layout: { autoPadding: false, padding: scales.y.display === false ? 0 : { right: 4 } },
    maintainAspectRatio: false,
    interaction: { mode: "nearest", axis: "x", intersect: false },
    elements: { line: { borderJoinStyle: "round" } },
    plugins: { legend: { display: false }, tooltip: { displayColors: false, ...tooltip } },
    scales,
  };
  const chart = Chart.getChart(canvas);
  if (!chart) return void new Chart(canvas, { type: "line", data: { datasets }, options, plugins });
  chart.data.datasets = datasets;
  chart.options = options;
  chart.update();
}
