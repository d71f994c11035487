// Steps through self-play's recent games, with what the search made of each move.

import { ask, capital, fill, find, offer, recall, remember, shape } from "./page.js";
import { ownColour, signed, tints } from "./panels.js";
import { drawPosition, say } from "./position.js";

const MOVE_MS = 900;
const END_MS = 3500;
let model = null; // null while the viewer is not in use
let games = []; // summaries, newest first
let game = null; // the one that is shown, with its summary
let place = 0; // among its positions
let running = !matchMedia("(prefers-reduced-motion: reduce)").matches;
let request = null; // the AbortController of the game that is awaited
let failure = null;
let timer = null;

const last = () => game.positions.length - 1;

/** Called each second while the viewer is in use. */
export function offerGames(shown, recent) {
  const isNew = shown.name !== model?.name;
  [model, games] = [shown, recent];
  if (isNew) {
    leaveGame();
    const kept = recall("watched");
    if (kept?.model === model.name) [running, game, place] = [false, kept.game, kept.place];
    draw();
  }
  if (document.activeElement !== find("#games")) offerMenu(); // not under an open menu
  if (games.length && !request && (!game || failure)) open(games.find(({ id }) => id === failure?.id) ?? games[0]);
}

function leaveGame() {
  request?.abort();
  clearTimeout(timer);
  game = request = failure = null;
}

export function leaveViewer() {
  leaveGame();
  model = null;
}

/** The moves that led to what is shown, and whose turn it is. */
export function watchedPosition() {
  const { ply, turn } = game.positions[place];
  return [game.played.slice(0, ply), turn];
}

async function open(summary) {
  request?.abort();
  clearTimeout(timer);
  const own = (request = new AbortController());
  const answer = await ask(`/dashboard/games/${model.name}/${summary.id}`, undefined, { cancel: own.signal }).catch((error) => error);
  if (own !== request) return;
  request = null;
  failure = answer instanceof Error ? { words: answer.message, id: summary.id } : null;
  if (!failure) [game, place] = [{ ...answer, summary }, 0];
  offerMenu();
  draw();
}

function result({ sides, outcomes }) {
  const best = Math.max(...outcomes);
  const winners = sides.filter((_, side) => outcomes[side] === best);
  if (sides.length === 1) return `${sides[0]} scores ${signed(best)}`;
  return winners.length === sides.length ? "a draw" : `${winners.join(" and ")} ${winners.length > 1 ? "win" : "wins"}`;
}

function offerMenu() {
  const isGone = game && !games.some(({ id }) => id === game.summary.id);
  const words = (each) => {
    const time = new Date(parseInt(each.id)).toLocaleTimeString("en-GB");
    return [each.version !== null && `v${each.version}`, `${result(each)} in ${each.moves} move${each.moves === 1 ? "" : "s"}`, time].filter(Boolean).join(" · ");
  };
  offer("#games", [...games, ...(isGone ? [game.summary] : [])].map((each) => [words(each), each.id]), game?.summary.id);
}

/** The search's value through the game: two sides share the height, and others have a line each. */
function drawCourse({ positions, sides }) {
  const width = Math.max(1, last());
  const points = (side) => positions.flatMap(({ values }, x) => (values ? [[x, -values[side]]] : []));
  const colours = tints(sides);
  let shapes;
  if (sides.length === 2) {
    const curve = points(0);
    const area = (edge, side) => {
      const outline = [[curve[0][0], edge], ...curve, [last(), edge]];
      return shape("polygon", { points: outline.join(" "), fill: colours[side], opacity: sides.every(ownColour) ? 1 : 0.45 });
    };
    shapes = [area(1.1, 0), area(-1.1, 1)];
  } else {
    shapes = sides.map((_, side) => shape("polyline", { points: points(side).join(" "), stroke: colours[side] }));
  }
  find("#values").setAttribute("viewBox", `0 -1.1 ${width} 2.2`);
  const even = shape("line", { class: "even", x2: width });
  fill("#values", ...shapes, even, shape("line", { class: "now", x1: place, x2: place, y1: -1.1, y2: 1.1 }));
}

function describe({ turn, values }, move, number) {
  if (turn === null) return `${capital(result(game.summary))}.`;
  const how = values ? "" : " at random, to vary the opening";
  return `Move ${number} of ${game.summary.moves}: ${game.sides[turn]} will play ${move.name}${how}.`;
}

function draw() {
  clearTimeout(timer);
  find("#run").ariaLabel = find("#run").title = running ? "Pause" : "Play the moves";
  find("#talk").ariaLive = running ? "off" : null;
  find("#course").hidden = !game;
  find("#adopt").hidden = !game || Boolean(model.no_board) || game.game !== model.game || place === last();
  if (!game) {
    say(failure ? `${capital(failure.words)}. Trying again.` : "Loading the game…", Boolean(failure));
    return drawPosition(null);
  }
  const now = game.positions[place];
  const [played, move] = [game.played.slice(0, now.ply), game.played[now.ply]];
  const turns = played.filter(({ side }) => side !== null).length;
  const news = played.slice(Math.max(0, played.findLastIndex(({ side }) => side !== null)));
  say(failure ? `${capital(failure.words)}. Trying again.` : describe(now, move, turns + 1), Boolean(failure));
  drawPosition({ ...game, ...now, played }, { hints: true, news, who: (side) => game.sides[side], chosen: move?.action });
  drawCourse(game);
  Object.assign(find("#ply"), { max: last(), value: place, ariaValueText: `After ${turns} moves` });
  find("#back").ariaDisabled = place === 0;
  find("#forward").ariaDisabled = place === last();
  if (running && !failure) timer = setTimeout(runOn, place < last() ? MOVE_MS : END_MS);
}

/** After a game's end comes the newest, as soon as that is another. */
function runOn() {
  if (document.hidden) timer = setTimeout(runOn, MOVE_MS);
  else if (place < last()) show(place + 1, true);
  else if (games.length && games[0].id !== game.summary.id) open(games[0]);
  else timer = setTimeout(runOn, MOVE_MS);
}

function show(wanted, runs) {
  if (!game) return;
  request?.abort();
  request = failure = null;
  [place, running] = [Math.max(0, Math.min(last(), wanted)), runs];
  draw();
  // A game that is being studied outlives a reload, by when Redis may no longer have it.
  remember("watched", running ? null : { model: model.name, game, place });
}

function choose(summary) {
  remember("watched", null);
  if (summary) open(summary);
}

find("#back").onclick = () => show(place - 1, false);
find("#forward").onclick = () => show(place + 1, false);
find("#run").onclick = () => game && show(!running && place === last() ? 0 : place, !running);
find("#ply").oninput = ({ target }) => show(Number(target.value), false);
find("#games").onchange = ({ target }) => choose(games.find(({ id }) => id === target.value));
find("#newest").onclick = () => choose(games[0]);
addEventListener("keydown", (event) => {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  const isTaken = event.target.closest?.("input, select, .scrolls") || event.altKey || event.metaKey || event.ctrlKey;
  if (!model || !step || isTaken) return;
  event.preventDefault();
  show(place + step, false);
});
