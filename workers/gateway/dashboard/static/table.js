// The card with the board, on which a visitor either watches self-play or plays the network.

import { adoptGame, leaveBoard, offerBoard } from "./board.js";
import { POLLING, ask, capital, fill, find, recall, remember } from "./page.js";
import { leaveViewer, offerGames, watchedPosition } from "./viewer.js";

const LIST_MS = 3000;
let model = null;
let recent = {}; // of `name`: its `games`, or the `failure` to list them, and when they were `asked` for

const modeOf = ({ name }) => `mode ${name}`;

async function listGames() {
  const own = recent;
  own.asked = Infinity;
  const answer = await ask(`/dashboard/games/${own.name}`, undefined, POLLING).catch((error) => error);
  const failure = answer instanceof Error && answer.message;
  Object.assign(own, { games: answer.games ?? own.games ?? [], failure, asked: Date.now() });
  if (own === recent) draw();
}

function whyNoGames() {
  if (recent.games?.length || recall("watched")?.model === model.name) return null;
  if (!recent.games) return "looking for games";
  if (recent.failure) return recent.failure;
  if (!model.game) return "this model plays no game";
  return model.roles["self-play"] ? "the first game will appear when it ends" : "self-play has not run; its games will appear here";
}

/** Until the visitor shows a wish, it is self-play if there is any to show. */
function draw() {
  const mode = recall(modeOf(model)) ?? (recent.games?.length === 0 ? "play" : "watch");
  const lack = mode === "play" ? model.no_board : whyNoGames();
  find("#play").dataset.mode = mode;
  find("#watch-mode").ariaPressed = mode === "watch";
  find("#play-mode").ariaPressed = mode === "play";
  find("main").classList.toggle("boardless", Boolean(model.no_board) && !recent.games?.length);
  fill("#game", model.game);
  fill("#no-board", lack && `${capital(lack)}.`);
  find("#table").hidden = Boolean(lack);
  if (lack || mode === "play") leaveViewer();
  if (lack || mode === "watch") leaveBoard();
  if (lack) return;
  if (mode === "watch") return offerGames(model, recent.games ?? []);
  find("#talk").ariaLive = null;
  offerBoard(model);
}

/** Called each second. */
export function offerTable(shown) {
  model = shown;
  if (recent.name !== model.name) recent = { name: model.name, asked: 0 };
  if (Date.now() - recent.asked >= LIST_MS && recall(modeOf(model)) !== "play") listGames();
  draw();
}

function choose(mode) {
  remember(modeOf(model), mode);
  offerTable(model);
}

find("#watch-mode").onclick = () => choose("watch");
find("#play-mode").onclick = () => choose("play");
find("#adopt").onclick = () => {
  adoptGame(model, ...watchedPosition());
  choose("play");
};
// The board must not change under the hands of someone who has begun to use it.
for (const kind of ["pointerdown", "keydown", "input"]) {
  find("#table").addEventListener(kind, () => remember(modeOf(model), find("#play").dataset.mode));
}
