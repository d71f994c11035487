// Elo by version, and losses by step.

import { axis, colour, line, plot } from "./charts.js";
import { fill, find, make, number } from "./page.js";

const LOSS_COLOURS = ["accent", "teal", "amber"];
const LABEL_HEIGHT = 13;

export const rated = (model) => model.ratings.filter(({ version }) => version !== null);
export const interval = ({ low, high }) => `${number(Math.round(low))} to ${number(Math.round(high))}`;

// Each anchor's name, on its line. One that would cover another is left out.
const anchorNames = {
  id: "anchorNames",
  afterDatasetsDraw({ ctx, chartArea, data, scales }) {
    const font = `11px ${Chart.defaults.font.family}`;
    Object.assign(ctx, { font, textAlign: "right", textBaseline: "bottom", lineJoin: "round", lineWidth: 3 });
    Object.assign(ctx, { fillStyle: colour("faint"), strokeStyle: colour("card") });
    let below = Infinity;
    for (const anchor of data.datasets.filter(({ label }) => label)) {
      const y = scales.y.getPixelForValue(anchor.data[0].y) - 2;
      if (below - y < LABEL_HEIGHT) continue;
      ctx.strokeText(anchor.label, chartArea.right, y);
      ctx.fillText(anchor.label, chartArea.right, y);
      below = y;
    }
  },
};

export function drawElo(model) {
  const [versions, canvas] = [rated(model), find("#strength canvas")];
  const newest = versions.at(-1);
  const waiting = model.roles.arena
    ? "The arena has not rated a version yet."
    : `No version is rated.${model.game ? " An arena rates them." : ""}`;
  canvas.parentNode.hidden = !newest;
  fill("#strength .empty", !newest && waiting);
  fill("#elo-note", newest && `by version, with 95% intervals${model.rated_at ? `, at ${model.rated_at}` : ""}`);
  if (!newest) return;

  canvas.ariaLabel = `Version ${newest.version} has Elo ${Math.round(newest.elo)}, ${interval(newest)}`;
  const curve = (key) => versions.map((rating) => ({ x: rating.version, y: rating[key], rating }));
  const [min, max] = [versions[0].version, Math.max(newest.version, versions[0].version + 1)];
  const edge = { borderWidth: 0, pointRadius: 0, pointHoverRadius: 0 };
  const dashed = { ...edge, borderWidth: 1, borderDash: [3, 4] };
  const anchors = model.ratings
    .filter(({ version }) => version === null)
    .map(({ player, elo }) => line([min, max].map((x) => ({ x, y: elo })), "faint", { ...dashed, label: player }));
  const datasets = [
    line(curve("elo"), "accent", { pointRadius: versions.length > 24 ? 0 : 2.5, clip: false }),
    line(curve("low"), "accent", edge),
    line(curve("high"), "accent", { ...edge, fill: "-1" }),
    ...anchors,
  ];
  const scales = {
    x: axis({ min, max, ticks: { precision: 0, maxTicksLimit: 7, includeBounds: false } }),
    y: axis({ ticks: { maxTicksLimit: 8 } }, true),
  };
  const callbacks = {
    title: ([point]) => point && `Version ${point.raw.x}`,
    label: ({ raw: { rating } }) => `Elo ${Math.round(rating.elo)} (${interval(rating)}), ${rating.games} games`,
  };
  plot(canvas, datasets, scales, { callbacks, filter: (point) => point.datasetIndex === 0 }, [anchorNames]);
}

export function drawLosses(model) {
  const newest = Object.entries(model.losses.at(-1)?.[1] ?? {});
  const training = model.roles.trainer && model.roles.trainer !== "none";
  const waiting = training ? "The trainer has not published a version yet." : "No trainer is running.";
  fill("#training .empty", !newest.length && waiting);
  const figures = find("#losses");
  while (figures.children.length > newest.length) {
    Chart.getChart(find("canvas", figures.lastChild))?.destroy();
    figures.lastChild.remove();
  }
  while (figures.children.length < newest.length) {
    figures.append(make("figure", make("figcaption"), make("div.chart", make("canvas"))));
  }
  newest.forEach(([name, loss], place) => {
    const canvas = find("canvas", figures.children[place]);
    const data = model.losses.map(([x, losses]) => ({ x, y: losses[name] }));
    fill(`#losses figure:nth-child(${place + 1}) figcaption`, name, make("b", loss?.toFixed(3)));
    Object.assign(canvas, { role: "img", ariaLabel: `The ${name} loss, from ${data[0].y} to ${loss}` });
    // The charts share the lowest one's axis, so no label may stick out and narrow that chart.
    const [display, max] = [place === newest.length - 1, data.at(-1).x];
    const callback = (step) => (step < 0.92 * max ? number(step) : null);
    const scales = {
      x: axis({ display, min: 0, max, ticks: { precision: 0, maxTicksLimit: 7, callback }, afterFit: (scale) => (scale.paddingRight = 0) }),
      y: axis({ ticks: { maxTicksLimit: 5 }, afterFit: (scale) => (scale.width = 40) }, true),
    };
    const callbacks = { title: ([point]) => `Step ${number(point.raw.x)}` };
    plot(canvas, [line(data, LOSS_COLOURS[place % LOSS_COLOURS.length], { clip: false })], scales, { callbacks });
  });
}
