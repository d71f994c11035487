// The four live figures, each with its recent past as this page has seen it.

import { line, plot } from "./charts.js";
import { fill, find, make, number, percent } from "./page.js";

const [SHORTEST, LONGEST] = [10, 300]; // seconds across a tile
const GAP = 10;
const ms = (seconds) => (1000 * seconds).toLocaleString("en", { maximumSignificantDigits: seconds < 0.1 ? 2 : 3 });

const TILES = [
  {
    title: "Throughput",
    unit: "rows/s",
    value: ({ rates }) => rates.rows,
    note: ({ rates }) => `${number(rates.requests)} requests/s` + (rates.errors ? `, ${number(rates.errors)} fail` : ""),
  },
  {
    title: "Latency",
    unit: "ms",
    value: ({ rates: { queue_wait: wait, model_time: run } }) => (wait && run ? wait.mean + run.mean : null),
    format: ms,
    note: ({ rates: { queue_wait: wait, model_time: run } }) =>
      wait && run ? `${ms(wait.mean)} queued + ${ms(run.mean)} model` : "no requests",
  },
  {
    title: "Batch size",
    unit: "rows",
    value: ({ rates }) => (rates.batches ? rates.rows / rates.batches : null),
    note: ({ rates }) => `${number(rates.batches)} batches/s`,
  },
  {
    title: "Backlog",
    unit: "requests",
    value: ({ backlog }) => backlog,
    note: ({ rates: { busy } }) => ("worker" in busy ? `workers ${percent(busy.worker)} busy` : "no worker"),
  },
];
let pasts = new Map();

export function noteTraffic({ time, measured, models }) {
  const extended = (model) => {
    const past = (pasts.get(model.name) ?? []).filter((seen) => seen.time > time - LONGEST);
    if (time - past.at(-1)?.time > GAP) past.push({ time: time - 1, values: [] }); // nobody looked
    if (measured && past.at(-1)?.time !== time) past.push({ time, values: TILES.map(({ value }) => value(model)) });
    return [model.name, past];
  };
  pasts = new Map(models.map(extended));
}

export function drawTraffic(model, measured) {
  const past = pasts.get(model.name);
  const max = past.at(-1)?.time ?? 0;
  const min = Math.min(past[0]?.time ?? 0, max - SHORTEST);
  TILES.forEach(({ unit, value, note, format = number }, place) => {
    const [tile, now] = [`#tiles > :nth-child(${place + 1})`, measured ? value(model) : null];
    fill(`${tile} .figure`, now === null ? "–" : format(now), now !== null && make("small", unit));
    fill(`${tile} .note`, measured ? note(model) : "measuring");
    const data = past.map(({ time, values }) => ({ x: time, y: values[place] ?? null }));
    const top = 1.15 * Math.max(0, ...data.map(({ y }) => y)) || 1;
    const scales = {
      x: { type: "linear", display: false, min, max },
      y: { display: false, min: -0.03 * top, max: top },
    };
    const style = { fill: "start", borderWidth: 1.5, pointRadius: 0, pointHoverRadius: 0, cubicInterpolationMode: "monotone" };
    plot(find(`${tile} canvas`), [line(data, "accent", style)], scales);
  });
}

for (const { title } of TILES) {
  const chart = Object.assign(make("div.chart", make("canvas")), { ariaHidden: "true" });
  find("#tiles").append(make("div.card", make("h2", title), make("p.figure"), make("p.note"), chart));
}
