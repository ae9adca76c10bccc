// A part of the page that shows the answer to its latest question, and never an earlier one.
import { Outage, server } from "./api.js";
import { h } from "./dom.js";

export function panel() {
  const [status, body] = [h("p", { role: "status", class: "status" }), h("div")];
  let running = new AbortController();

  function clear() {
    running.abort();
    body.replaceChildren();
    say("");
  }

  function say(text, isProblem = false) {
    status.textContent = text;
    status.classList.toggle("problem", isProblem);
  }

  // `job` takes a signal, and gives the nodes to show. After an outage it is tried again.
  async function show(job) {
    const hadFocus = body.contains(document.activeElement);
    // Holding the height keeps the page from jumping while the answer is on its way.
    body.style.minHeight = `${body.offsetHeight}px`;
    clear();
    running = new AbortController();
    const { signal } = running;
    say("Working…");
    if (hadFocus) node.focus({ preventScroll: true });
    try {
      const nodes = await job(signal);
      if (signal.aborted) return;
      body.replaceChildren(h("div", {}, nodes));
      say("");
    } catch (error) {
      if (signal.aborted) return;
      say(error.message, true);
      const retry = () => node.isConnected && show(job);
      if (error instanceof Outage) server.addEventListener("recovered", retry, { signal });
    }
    body.style.minHeight = "";
  }

  const node = h("div", { tabindex: -1, class: "panel" }, status, body);
  return {
    node,
    show,
    clear() {
      clear();
      body.style.minHeight = "";
    },
  };
}
