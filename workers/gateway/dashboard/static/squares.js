// Draws a position and the moves that are preferred in it, and turns clicks and keys into moves.

import { fill, find, make, percent, shape } from "./page.js";
import { ownColour } from "./panels.js";

const ARROWS = 5;
const WORTH_SHOWING = 0.02;
const MARKS = { X: "cross", O: "ring", x: "cross", o: "ring" };
const COLOURS = { B: "black", W: "white", b: "black", w: "white" };
const board = find("#squares");
let shown = {};
let lifted = null; // the square of the piece that is about to move
let clicked = {}; // the last click's square, and whether it made a move

const columns = () => shown.position.files.length;
const fileOf = (square) => shown.position.files[square % columns()];
const rowOf = (square) => Math.floor(square / columns());

/** A symbol that is the initial of a side named for a colour is a disc of that colour. */
function piece(symbol) {
  const { sides, squares } = shown.position;
  const named = sides.find((name) => name[0]?.toUpperCase() === symbol && ownColour(name));
  const isBlackAndWhite = () => new Set(squares.filter(Boolean)).size <= 2 && squares.every((each) => !each || each in COLOURS);
  const colour = named ?? (isBlackAndWhite() && COLOURS[symbol]);
  if (colour) {
    const disc = make("span.piece.disc");
    disc.style.setProperty("--own", ownColour(colour));
    return [disc, colour];
  }
  if (symbol === "K" && sides.includes("white")) return [make("span.piece.disc.king"), "king"];
  // Where both cases of a letter are in play, they are different pieces.
  const twin = symbol === symbol.toLowerCase() ? symbol.toUpperCase() : symbol.toLowerCase();
  const isMark = symbol in MARKS && !squares.includes(twin);
  return [isMark ? make(`span.piece.${MARKS[symbol]}`) : make("span.piece", symbol), symbol];
}

/** The moves that a click on `square` could mean. One named for a column takes a click anywhere in it. */
function movesAt(square) {
  return shown.position.legal.filter(({ from, to, name }) => from === lifted && (to === square || name === fileOf(square)));
}

function drawSquare(button, square) {
  const { position, hints, play, news, chosen } = shown;
  const { squares, ground, ranks, legal } = position;
  const isTaken = !squares[square] && news.some(({ taken }) => taken?.includes(square));
  const [drawn, words] = squares[square] ? piece(squares[square]) : isTaken ? [make("span.piece.cross.gone"), "just emptied"] : [null, "empty"];
  const last = news.findLast(({ side }) => side !== null);
  if (last?.turned?.includes(square) && drawn?.matches(".disc")) drawn.classList.add("turned");
  const move = movesAt(square).find(({ to }) => to === square);
  const isChosen = Boolean(move) && move.action === chosen;
  const liked = hints && (move?.share >= WORTH_SHOWING || isChosen);
  const spot = move && make(liked ? "span.spot.liked" : "span.spot", liked && percent(move.share));
  spot?.style.setProperty("--share", liked ? Math.sqrt(move.share) : 0);
  spot?.classList.toggle("chosen", isChosen);
  const open = play && (movesAt(square).length || legal.some(({ from }) => from === square));
  const states = { open, lifted: square === lifted, last: [last?.from, last?.to].includes(square) };
  button.className = Object.keys(states).filter((state) => states[state]).join(" ");
  button.dataset.ground = ground[square];
  button.dataset.square = fileOf(square) + ranks[rowOf(square)];
  button.ariaLabel = [button.dataset.square, words, move && "legal move", liked && percent(move.share)].filter(Boolean).join(", ");
  button.ariaPressed = states.lifted || null;
  const row = square % columns() === 0 && make("span.row", ranks[rowOf(square)]);
  const column = square < columns() && make("span.column", fileOf(square));
  button.replaceChildren(...[row, column, drawn, spot].filter(Boolean));
}

function arrow({ action, from, to, share }, best) {
  const [across, down] = [(to % columns()) - (from % columns()), rowOf(to) - rowOf(from)];
  const [length, strength] = [Math.hypot(across, down) + 0.15, share / best || 0];
  const [half, head] = [0.03 + 0.045 * strength, 0.22 + 0.14 * strength];
  const side = [[0.42, half], [length - head, half], [length - head, 0.6 * head]];
  const outline = [...side, [length, 0], ...side.toReversed().map(([x, y]) => [x, -y])];
  const turn = (180 / Math.PI) * Math.atan2(down, across);
  return shape("polygon", {
    points: outline.join(" "),
    transform: `translate(${(from % columns()) + 0.5} ${rowOf(from) + 0.5}) rotate(${turn})`,
    ...(action === shown.chosen ? { class: "chosen" } : { opacity: 0.3 + 0.55 * strength }),
  });
}

function drawCounts(squares) {
  const kinds = Object.entries(Object.groupBy(squares.filter(Boolean), (symbol) => symbol)).toSorted();
  fill("#counts", ...kinds.map(([symbol, all]) => {
    const [drawn, words] = piece(symbol);
    const name = `${words} ${all.length}`;
    return Object.assign(make("span", make("i", drawn), all.length), { role: "img", ariaLabel: name, title: name });
  }));
}

function redraw() {
  const { position: { squares, ranks, legal, text }, hints, chosen } = shown;
  const [count, lines] = [squares?.length ?? 0, text?.split("\n")];
  board.hidden = !count;
  fill("#rendered", text);
  if (board.children.length !== count) {
    const button = (_, square) => Object.assign(make("button"), { tabIndex: square ? -1 : 0 });
    board.replaceChildren(...Array.from({ length: count }, button));
  }
  find("#board").classList.toggle("text", !count);
  find("#board").style.setProperty("--columns", count ? columns() : Math.max(1, ...lines.map(({ length }) => length)));
  find("#board").style.setProperty("--rows", count ? ranks.length : lines.length);
  [...board.children].forEach(drawSquare);
  drawCounts(squares ?? []);
  const slides = hints && lifted === null ? legal.filter(({ from }) => from !== null).slice(0, ARROWS) : [];
  const worthy = slides.filter(({ action, share }) => action === chosen || share >= WORTH_SHOWING * slides[0].share);
  find("#arrows").setAttribute("viewBox", `0 0 ${columns()} ${ranks.length}`);
  fill("#arrows", ...worthy.map((move) => arrow(move, slides[0].share)));
}

/**
 * news: the moves whose traces show. chosen: the action that will be played, if that is known.
 * play: takes the visitor's action, and is false while no move may be made.
 */
export function drawSquares(position, { hints, news, chosen, play }) {
  if (position !== shown.position || !play) lifted = null;
  shown = { position, hints, news, chosen, play };
  redraw();
}

function focus(square, options) {
  for (const [place, button] of [...board.children].entries()) button.tabIndex = place === square ? 0 : -1;
  board.children[square].focus(options);
}

const squareOf = (event) => [...board.children].indexOf(event.target.closest("button"));

board.onclick = (event) => {
  const square = squareOf(event);
  // The network may have answered between the two halves of a double click.
  const isRepeat = event.detail > 1 && (clicked.moved || clicked.square === square);
  if (square < 0 || isRepeat || !shown.play) return;
  focus(square, { preventScroll: true });
  const moves = movesAt(square);
  clicked = { square, moved: moves.length === 1 };
  if (clicked.moved) return shown.play(moves[0].action);
  if (moves.length) return find("#legal").focus(); // only their names tell them apart
  lifted = square !== lifted && shown.position.legal.some(({ from }) => from === square) ? square : null;
  redraw();
};

board.onkeydown = (event) => {
  if (!board.closest("[data-mode=play]")) return;
  const square = squareOf(event);
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns(), ArrowDown: columns() }[event.key];
  if (event.key === "Escape") {
    lifted = null;
    redraw();
  }
  if (step || (event.key === "Enter" && event.repeat)) event.preventDefault();
  if (!step) return;
  const staysInLine = Math.abs(step) === columns() || rowOf(square + step) === rowOf(square);
  if (staysInLine && board.children[square + step]) focus(square + step);
};
