// A game against the network. The gateway knows the rules; this only keeps the moves.
//
// `game` is the truth, and each press changes it at once. An answer counts only if its request is
// still the newest, and a position is trusted only if it has exactly the game's moves.

import { ask, capital, find, offer, recall, remember } from "./page.js";
import { labelsOf, signed } from "./panels.js";
import { drawPosition, say } from "./position.js";

const RETRY_MS = 2000;
let model = null; // null while the board is not in use
let game = null; // { side, version, moves }, each move { action, side }
let position = null; // the last that was known
let known = new Map(); // the visitor's earlier turns in this game, for Undo to show at once
let request = null; // the AbortController of the one whose answer is awaited
let failure = null; // { words, time }

const nameOf = ({ name, game }) => `game ${name} ${game}`;
const keyOf = (moves) => moves.map(({ action }) => action).join();
const isCurrent = () => position !== null && keyOf(position.played) === keyOf(game.moves);
const mayMove = () => isCurrent() && position.turn === game.side && !position.foreseen;
const lastOwnMove = () => game.moves.findLastIndex(({ side }) => side === game.side);

export const adoptGame = (shown, moves, side) => remember(nameOf(shown), { version: "current", side, moves: bare(moves) });
const bare = (moves) => moves.map(({ action, side }) => ({ action, side }));

function offerVersions() {
  const numbers = model.versions.map(({ number }) => number);
  const words = (number) => [number, ...labelsOf(model, number)].join(" · ");
  const choices = numbers.map((number) => [words(number), number]);
  const { version } = game;
  if (version !== "current" && !numbers.includes(Number(version))) choices.push([`${version} · pruned`, version]);
  offer("#version", [["current", "current"], ...choices], version);
}

/** Called each second while the board is in use. */
export function offerBoard(shown) {
  const isNew = !model || nameOf(shown) !== nameOf(model);
  model = shown;
  if (isNew) {
    game = recall(nameOf(model)) ?? { side: 0, version: "current", moves: [] };
    [position, failure, known] = [null, null, new Map()];
    offer("#side", []);
  }
  if (isNew || document.activeElement !== find("#version")) offerVersions(); // not under an open menu
  if (isNew || (failure && !request && Date.now() - failure.time >= RETRY_MS)) advance();
}

export function leaveBoard() {
  request?.abort();
  model = request = null;
  find("#table").ariaBusy = false;
}

function change(changes) {
  Object.assign(game, changes);
  remember(nameOf(model), game);
  position = known.get(keyOf(game.moves)) ?? position;
  failure = null;
  advance();
}

/** Asks for the game's position, and lets the network move for as long as it is its turn. */
async function advance() {
  request?.abort();
  const own = (request = new AbortController());
  const replies = isCurrent() && !position.foreseen && ![null, game.side].includes(position.turn);
  const simulations = replies ? Number(find("#simulations").value) : null;
  const body = { moves: game.moves.map(({ action }) => action), version: game.version, simulations };
  draw();
  const answer = await ask(`/dashboard/board/${model.name}`, body, { cancel: own.signal }).catch((error) => error);
  if (own !== request) return;
  request = null;
  failure = answer instanceof Error ? { words: answer.message, time: Date.now() } : null;
  if (failure) return draw();
  position = answer;
  Object.assign(game, { moves: bare(answer.played), side: Math.min(game.side, answer.sides.length - 1) });
  remember(nameOf(model), game);
  if (mayMove()) known.set(keyOf(game.moves), answer);
  if (mayMove() || answer.turn === null) draw();
  else advance();
}

/** The move is drawn at once, from what the gateway said that it would change. */
function play(action) {
  const move = mayMove() && position.legal.find((each) => each.action === action);
  if (!move) return;
  const squares = position.squares?.slice() ?? null;
  for (const [square, symbol] of move.changes ?? []) squares[square] = symbol;
  const played = [...position.played, { ...move, side: game.side }];
  position = { ...position, squares, text: move.text ?? position.text, played, legal: [], foreseen: true };
  change({ moves: bare(played) });
}

function describeEnd({ values, graded }) {
  const [own, others] = [values[game.side], values.filter((_, place) => place !== game.side)];
  const best = others.length ? Math.max(...others) : 0;
  const verdict = own > best ? "You win." : own < best ? "You lose." : "It is a draw.";
  return graded ? `${others.length ? `${verdict} ` : ""}You score ${signed(own)}.` : verdict;
}

function describeTurn() {
  if (failure) return `${capital(failure.words)}. Trying again.`;
  if (!position) return "Loading the rules…";
  if (isCurrent() && position.turn === null) return describeEnd(position);
  return mayMove() ? "Your move." : "Thinking…";
}

function draw() {
  say(describeTurn(), Boolean(failure));
  find("#undo").ariaDisabled = lastOwnMove() < 0;
  find("#table").ariaBusy = Boolean(request);
  const byName = (a, b) => a.name.localeCompare(b.name, "en", { numeric: true });
  const choices = (mayMove() ? position.legal.toSorted(byName) : []).map(({ name, action }) => [name, action]);
  offer("#legal", [["Any move, by name", ""], ...choices]);
  if (!position) return drawPosition(null);
  const { sides, played } = position;
  offer("#side", sides.map((name, place) => [name, place]), game.side);
  drawPosition(position, {
    hints: find("#hints").checked,
    stale: !isCurrent(),
    news: isCurrent() ? played.slice(Math.max(0, lastOwnMove())) : [],
    who: (side) => (side === game.side ? "you" : sides[side]),
    play: mayMove() && play,
  });
}

function restart(side) {
  known = new Map([...known].filter(([key]) => !key));
  change({ side, moves: [] });
}

function keepSettings() {
  remember("board", { simulations: find("#simulations").value, hints: find("#hints").checked });
  draw();
}

const settings = recall("board");
if (settings) [find("#simulations").value, find("#hints").checked] = [settings.simulations, settings.hints];
find("#simulations").onchange = find("#hints").onchange = keepSettings;
find("#undo").onclick = () => lastOwnMove() >= 0 && change({ moves: game.moves.slice(0, lastOwnMove()) });
find("#restart").onclick = () => restart(game.side);
find("#side").onchange = ({ target }) => restart(Number(target.value));
find("#version").onchange = ({ target }) => change({ version: target.value });
find("#typed").onsubmit = (event) => {
  event.preventDefault();
  const { value } = find("#legal");
  event.target.reset();
  play(Number(value));
};
