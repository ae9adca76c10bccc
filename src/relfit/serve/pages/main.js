// Shows the page of whichever model the server has, and keeps watch on the server.
import { call, expectAnyModel, Outage, server } from "./api.js";
import { field, form, h, section } from "./dom.js";
import { recommenderPage } from "./recommender.js";
import { regressionPage } from "./regression.js";
import { token } from "./token.js";

const POLL_MILLISECONDS = 1000;
const POLL_TIMEOUT_SECONDS = 4;
const DOWN = "The server is not answering. What is shown may be out of date. Trying again…";
const CHANGED = "The server has started again. This page now shows its current model.";

const main = document.querySelector("main");
const notice = document.getElementById("notice");
let page = null;
let opening = new AbortController();

function say(text) {
  if (notice.textContent !== text) notice.textContent = text;
}

function show(next) {
  page = next;
  main.replaceChildren(...(next?.nodes ?? []));
}

async function open() {
  opening.abort();
  opening = new AbortController();
  const { signal } = opening;
  expectAnyModel();
  try {
    const model = await call("model", { signal });
    show(model.kind === "recommender" ? recommenderPage(model) : regressionPage(model));
  } catch (error) {
    if (!signal.aborted && error.status !== 401)
      say(error instanceof Outage ? DOWN : error.message);
  }
}

function askForToken() {
  if (page?.isLogin) return page.refuse();
  const problem = h("p", { role: "alert", class: "status problem" });
  const input = h("input", { type: "password", required: true });
  const refuse = () => {
    if (token.get()) problem.textContent = "The server refused this token.";
    token.set(null);
  };
  const submit = () => {
    problem.textContent = "";
    token.set(input.value.trim() || "?");
    open();
  };
  const login = form({}, submit, field("Token", input), h("button", {}, "Open"), problem);
  show({ nodes: [section("login", "This server needs its token", login)], isLogin: true, refuse });
  refuse();
  input.focus();
}

async function poll() {
  const options = { seconds: POLL_TIMEOUT_SECONDS };
  try {
    await (page?.refresh ? page.refresh(options) : call("health", options));
    if (notice.textContent === DOWN) {
      say("");
      server.dispatchEvent(new Event("recovered"));
    }
    if (!page) await open();
  } catch (error) {
    if (error instanceof Outage) say(DOWN);
  }
}

server.addEventListener("locked", askForToken);
server.addEventListener("changed", () => {
  expectAnyModel();
  if (page?.isLogin) return;
  show(null);
  say(CHANGED);
  open();
});
main.addEventListener("submit", () => notice.textContent === CHANGED && say(""));

await open();
for (;;) {
  if (!document.hidden) await poll();
  await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
}
