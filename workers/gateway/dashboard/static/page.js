// What the pages share: the token, calls to the gateway, and elements that hold only text.

const TOKEN = "plyfleet-token";
const PATIENCE_MS = 120000;

export const find = (selector, root = document) => root.querySelector(selector);
export const copyOf = (id) => find(id).content.firstElementChild.cloneNode(true);
// Relative to this page, so that it works under a proxy's prefix, and never on another host.
export const urlOf = (path) => new URL("./" + path.replace(/^\//, ""), location).href;

export const hasToken = () => Boolean(sessionStorage.getItem(TOKEN));
// No header can carry other letters, and a page that cannot call could never ask again.
export const keepToken = (token) => sessionStorage.setItem(TOKEN, token.trim().replace(/[^ -~]/g, "?"));
export const whyRefused = () => (hasToken() ? "That token is wrong." : "This gateway needs its token.");

export function call(method, path, body, signal) {
  const headers = { "Content-Type": "application/json" };
  if (hasToken()) headers.Authorization = `Bearer ${sessionStorage.getItem(TOKEN)}`;
  return fetch(urlOf(path), { method, headers, body, signal });
}

/** The gateway's answer, or an Error with its words and `status`. With `body` it is a POST. */
export async function ask(path, body, patience = PATIENCE_MS) {
  const signal = AbortSignal.timeout(patience);
  const response = await call(body ? "POST" : "GET", path, JSON.stringify(body), signal).catch(() => {
    throw new Error("the gateway does not answer");
  });
  const answer = await response.json().catch(() => null);
  if (response.ok && answer) return answer;
  const words = answer?.error ?? `the gateway answered ${response.status}`;
  throw Object.assign(new Error(words), { status: response.status });
}

/** `make("span.chip", "text", child)`. A string is always text. */
export function make(kind, ...children) {
  const [tag, ...classes] = kind.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  element.append(...children.filter((child) => child || child === 0));
  return element;
}

/** Replaces the children only if they differ, which keeps selections and spares screen readers. */
export function fill(selector, ...children) {
  const target = find(selector);
  const fresh = target.cloneNode();
  fresh.append(...children.filter(Boolean));
  if (!fresh.isEqualNode(target)) target.replaceChildren(...fresh.childNodes);
}

export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const percent = (share) => (share > 0 && share < 0.005 ? "<1%" : `${Math.round(100 * share)}%`);
export const number = (value) =>
  value.toLocaleString("en", { maximumFractionDigits: Math.abs(value) < 100 ? 1 : 0 });
