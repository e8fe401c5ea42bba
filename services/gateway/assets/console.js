// Every page works without this. It keeps pages up to date with HTML that the gateway has rendered and escaped.
"use strict";

function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  return template.content;
}

// Swaps an element for its newer self, and leaves the keyboard where it was.
function swap(old, fresh) {
  const stops = (element) => [...element.querySelectorAll("a, button, input, [tabindex]")];
  const focused = stops(old).indexOf(document.activeElement);
  const scrolled = [...old.querySelectorAll(".scroll")].map((box) => box.scrollLeft);
  old.replaceWith(fresh);
  stops(fresh)[focused]?.focus({ preventScroll: true });
  fresh.querySelectorAll(".scroll").forEach((box, index) => (box.scrollLeft = scrolled[index] ?? 0));
}

const hasChoice = () => document.querySelector("#live input:checked") !== null;

function enableActions() {
  document.querySelectorAll("[data-needs-choice]").forEach((button) => (button.disabled = !hasChoice()));
}

async function keepFresh() {
  const address = new URL(location.href);
  address.searchParams.set("fresh", "1");
  const isIdle = () => !document.hidden && !hasChoice() && getSelection().isCollapsed;
  for (let pause = document.getElementById("live").dataset.refresh; ; ) {
    await new Promise((resolve) => setTimeout(resolve, pause * 1000));
    const html = isIdle() ? await fetch(address).then((reply) => reply.text()).catch(() => "") : "";
    const fresh = parse(html).getElementById("live");
    pause = fresh?.dataset.refresh ?? Math.max(pause, 2);
    if (fresh && isIdle()) {
      swap(document.getElementById("live"), fresh);
      enableActions();
    }
  }
}

function followJob(table) {
  const summary = () => document.getElementById("summary").dataset;
  let began = performance.now() - summary().elapsed;
  const rescale = (within) => {
    const end = summary().status === "running" ? Math.max(performance.now() - began, 1000) : summary().elapsed;
    within.querySelectorAll("svg").forEach((bars) => bars.setAttribute("viewBox", `0 0 ${end} 1`));
  };
  const clock = setInterval(() => rescale(table), 250);
  const events = new EventSource(table.dataset.events);
  const show = (message) => {
    for (const part of JSON.parse(message.data).map((html) => parse(html).firstElementChild)) {
      const old = document.getElementById(part.id);
      if (old) swap(old, part);
      else table.insertBefore(part, [...table.tBodies].find((row) => row.dataset.name > part.dataset.name) ?? null);
      if (part.id === "summary") began = performance.now() - summary().elapsed;
      else table.parentElement.hidden = false;
      rescale(part);
    }
    if (summary().status !== "running" || message.type === "lost") {
      events.close();
      clearInterval(clock);
      rescale(table);
    }
  };
  events.addEventListener("message", show);
  events.addEventListener("lost", show);
  // The browser reconnects by itself, unless the gateway has answered with an error.
  events.addEventListener("error", () => {
    if (events.readyState === EventSource.CLOSED) setTimeout(() => location.reload(), 5000);
  });
}

document.addEventListener("change", enableActions);
document.addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && search && !event.target.matches("input:not([type=checkbox]), select")) {
    event.preventDefault();
    search.focus();
  }
});

enableActions();
if (document.getElementById("live")) keepFresh();
document.querySelectorAll("[data-events]").forEach(followJob);
