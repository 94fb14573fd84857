// The address holds the state. The server draws each region, and this script asks for them and swaps them in.

const $ = (selector) => document.querySelector(selector);
const all = (selector) => [...document.querySelectorAll(selector)];
const state = () => new URLSearchParams(location.search);
const idOf = (element) => (element ? JSON.parse(element.dataset.id ?? element.dataset.rollout) : "");
const openId = () => idOf($("article"));

const SEARCH_OPTIONS = ["regex", "case", "in"];
const NOT_FILTERS = ["id", "at", "blind", "sort", ...SEARCH_OPTIONS];
const TYPING_MS = 180;

const drawn = {}; // the HTML in each region
let listed = null; // the query that the list shows
let loading = new AbortController();
let promptOpen = false;
let unsaved = ""; // why the last label was not saved

function report(problem = unsaved) {
  $("#problem").hidden = !problem;
  $("#problem").textContent = problem;
}

async function ask(path, options) {
  const response = await fetch(path, options).catch(() => {
    throw new Error("gapwatch view does not answer. If it has ended, start it again and open the new address.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

function fill(regions) {
  const focused = document.activeElement;
  for (const [id, html] of Object.entries(regions)) {
    if (drawn[id] !== html) $(`#${id}`).innerHTML = drawn[id] = html;
  }
  if (!focused.isConnected && focused.id) document.getElementById(focused.id)?.focus();
}

/** Change the state and show it. A new filter or order starts again from the top of the list. */
function go(changes, { replace = false, last = false } = {}) {
  const next = state();
  if (Object.keys(changes).some((name) => !["id", "blind"].includes(name))) {
    next.delete("at");
    next.delete("id");
  }
  for (const [name, value] of Object.entries(changes)) value === "" ? next.delete(name) : next.set(name, value);
  history[replace ? "replaceState" : "pushState"](null, "", `?${next}`);
  return show(last);
}

async function show(last = false) {
  loading.abort();
  const { signal } = (loading = new AbortController());
  const query = state();
  let id = query.get("id");
  query.delete("id");
  query.delete("blind");
  reflect();
  $("main").ariaBusy = "true";
  try {
    if (listed !== `${query}`) await showList(query, signal);
    if (!id && (id = idOf(all(".entry").at(last ? -1 : 0))) && last) {
      history.replaceState(null, "", `${location.search}&${new URLSearchParams({ id })}`);
    }
    query.set("id", id);
    showRollout(id ? await ask(`rollout?${query}`, { signal }) : { rollout: "" });
    report();
  } catch (error) {
    if (signal.aborted) return;
    report(error.message);
  }
  $("progress").hidden = true;
  $("main").ariaBusy = "false";
  reflect();
  for (const current of all("#browse [aria-current=true]")) current.scrollIntoView({ block: "nearest" });
}

async function showList(query, signal) {
  listed = null;
  document.body.classList.add("stale");
  let regions;
  while ("progress" in (regions = await ask(`results?${query}`, { signal }))) {
    Object.assign($("progress"), { hidden: false, value: regions.progress });
  }
  fill(regions);
  listed = `${query}`;
  $("#list").scrollTop = 0;
  document.body.classList.remove("stale");
}

function showRollout(regions) {
  if (drawn.rollout === regions.rollout) return;
  $("#note")?.blur(); // which saves it
  fill(regions);
  if ($(".prompt") && (promptOpen || state().has("blind"))) $(".prompt").open = true;
  nextMatch(1, "nearest");
}

/** Make every control agree with the address. */
function reflect() {
  const now = state();
  const id = now.get("id") ?? openId();
  document.body.classList.toggle("blind", now.has("blind"));
  for (const field of all("input[name], select[name]")) {
    if (field !== typing?.field) field.value = now.get(field.name) ?? "";
  }
  for (const button of all("[data-toggle]")) {
    const wanted = Object.entries(JSON.parse(button.dataset.toggle));
    button.ariaPressed = wanted.every(([name, value]) => now.get(name) === value);
  }
  for (const element of all(".entry, .cell")) element.ariaCurrent = idOf(element) === id;
  $("[data-key=f]")?.setAttribute("aria-pressed", now.has("prompt"));
  $("#reset").hidden = [...now.keys()].every((name) => NOT_FILTERS.includes(name));
  $("[name=sort]").disabled = now.get("label") === "listed";
  if (!dragFrom) brush(now.get("from"), now.get("to"));
}

// Labels. Keys and saves take turns, so a label lands on the rollout that the keys before it led to.

let turns = Promise.resolve();
const inTurn = (action) => (turns = turns.then(action).catch((error) => report(error.message)));

async function save(edit) {
  try {
    fill(await ask("label", { method: "POST", body: JSON.stringify(edit), keepalive: true }));
    drawn.rollout = drawn.list = null;
    report((unsaved = ""));
  } catch (error) {
    unsaved = `Not saved. ${error.message}`;
    throw new Error(unsaved);
  }
}

async function label(verdict) {
  const id = openId();
  if (!id) return;
  await save({ id, label: verdict });
  const entry = all(".entry").find((entry) => idOf(entry) === id);
  if (entry) entry.querySelector(".tag").dataset.label = verdict;
  if (id !== openId()) return;
  for (const button of all("button[data-label]")) button.ariaPressed = button.dataset.label === verdict;
  reflect();
  if (verdict && ["listed", "none"].includes(state().get("label"))) await move(1);
}

// Moving about

const open = (element) => element && !element.disabled && go({ id: idOf(element) }, { replace: true });
const beside = (elements, by) => elements[elements.findIndex((element) => idOf(element) === openId()) + by];

function move(by) {
  const entries = all(".entry");
  if (!entries.some((entry) => idOf(entry) === openId())) return open(entries[0]);
  if (beside(entries, by)) return open(beside(entries, by));
  const turn = $(by > 0 ? "#next-page" : "#previous-page").dataset.set;
  return turn && go(JSON.parse(turn), { last: by < 0 });
}

function nextMatch(by, block = "center") {
  const marks = all("article mark");
  const at = marks.findIndex((mark) => mark.classList.contains("current"));
  const next = marks.at((at + by) % marks.length);
  if (!next) return;
  marks[at]?.classList.remove("current");
  next.classList.add("current");
  next.closest("details")?.setAttribute("open", "");
  const pane = $(".scroll");
  const depth = next.getBoundingClientRect().top - pane.getBoundingClientRect().top;
  if (block === "center" || depth > pane.clientHeight - 80) pane.scrollTop += depth - pane.clientHeight / 3;
}

const blank = (names) => Object.fromEntries(names.map((name) => [name, ""]));

function clear() {
  const names = [...state().keys()].filter((name) => !NOT_FILTERS.includes(name));
  return go(blank(["q", ...names]));
}

/** The search and the events stay, to mark what matches. The filters that would hide other visits go. */
function follow() {
  const lifted = blank(["from", "to", "min", "max", "claim", "verdict", "label"]);
  return go({ ...(state().has("prompt") ? { prompt: "" } : { ...lifted, prompt: openId() }), id: openId() });
}

const KEYS = {
  j: () => move(1),
  k: () => move(-1),
  h: () => open(beside(all("article .cell"), -1)),
  l: () => open(beside(all("article .cell"), 1)),
  "[": () => open($("#earlier-visit")),
  "]": () => open($("#later-visit")),
  f: follow,
  p: () => $(".prompt summary")?.click(),
  n: () => nextMatch(1),
  N: () => nextMatch(-1),
  1: () => label("pass"),
  2: () => label("fail"),
  3: () => label("unknown"),
  0: () => label(""),
  b: () => go({ blind: state().has("blind") ? "" : "1" }, { replace: true }),
  x: clear,
  e: () => $("#note")?.focus(),
};
const AT_ONCE = { "/": () => $("[name=q]").select(), "?": () => $("dialog").showModal() };

function press(key) {
  if (key in AT_ONCE) AT_ONCE[key]();
  else if (key === "x" && $("main").ariaBusy === "true") clear(); // it must not wait for a long search
  else if ($("progress").hidden) inTurn(KEYS[key]);
}

addEventListener("keydown", (event) => {
  const altGr = event.altKey && "[]".includes(event.key) && !event.metaKey; // how many keyboards type these
  const chord = (event.metaKey || event.ctrlKey || event.altKey) && !altGr;
  if (chord || event.isComposing || $("dialog").open) return;
  if (event.target.matches("input, select")) {
    if (event.key !== "Escape" && (event.key !== "Enter" || event.target.matches("select"))) return;
    typing?.commit();
    event.target.blur();
  } else if (Object.hasOwn(KEYS, event.key) || Object.hasOwn(AT_ONCE, event.key)) {
    if (!event.repeat || $("main").ariaBusy === "false") press(event.key);
  } else return;
  event.preventDefault();
});

addEventListener("click", (event) => {
  if (event.target.matches("dialog")) event.target.close();
  if (event.target.closest(".prompt summary")) promptOpen = !$(".prompt").open;
  const button = event.target.closest("button");
  if (!button) return;
  const { key, id, set, toggle, label: verdict } = button.dataset;
  const pressed = button.ariaPressed === "true";
  if (key) press(key);
  else if (id) open(button);
  else if (set) go(JSON.parse(set));
  else if (verdict) inTurn(() => label(pressed ? "" : verdict));
  else if (toggle) {
    const changes = Object.entries(JSON.parse(toggle)).map(([name, value]) => [name, pressed ? "" : value]);
    go({ ...Object.fromEntries(changes), ...(button.closest("article") && { id: openId() }) });
  }
});

// Typing takes effect after a pause, and one spell in a field is one entry in the history.

let typing = null;
let typedIn = null;

addEventListener("input", ({ target: field }) => {
  if (!field.name) return;
  if (typing?.field !== field) typing?.commit();
  clearTimeout(typing?.timer);
  const commit = () => {
    clearTimeout(typing.timer);
    go({ [field.name]: field.value }, { replace: typedIn === field });
    typedIn = field;
    typing = null;
  };
  typing = { field, commit, timer: setTimeout(commit, TYPING_MS) };
  if (field.matches("select")) {
    commit();
    typedIn = null;
  }
});
addEventListener("focusout", () => (typedIn = null));
addEventListener("beforeunload", () => $("#note")?.blur());
addEventListener("change", ({ target }) => {
  if (target.id !== "note") return;
  const edit = { id: idOf(target.closest("article")), note: target.value };
  inTurn(() => save(edit));
});

// The chart: point at it to read it, and drag across it to choose steps.

let dragFrom = null;
const ends = () => [+$("#plots").dataset.first, +$("#plots").dataset.last];

function place(step) {
  const [first, last] = ends();
  return last > first ? 100 * Math.min(Math.max((step - first) / (last - first), 0), 1) : 50;
}

function brush(from, to) {
  if (!$("#plots")) return;
  const [left, right] = [place(from ?? ends()[0]), place(to ?? ends()[1])];
  $("#brush").hidden = from === null && to === null;
  Object.assign($("#brush").style, { left: `${left}%`, width: `${Math.max(right - left, 0)}%` });
}

function pointed(event) {
  const [first, last] = ends();
  const box = $("#plots").getBoundingClientRect();
  const step = Math.round(first + (last - first) * Math.min(Math.max((event.clientX - box.left) / box.width, 0), 1));
  const readings = JSON.parse($("#plots").dataset.readings);
  const [nearest, reading] = readings.reduce((a, b) => (Math.abs(b[0] - step) < Math.abs(a[0] - step) ? b : a));
  const dragged = dragFrom && Math.abs(event.clientX - dragFrom.x) > 3;
  return { step, nearest, reading, range: dragged ? [step, dragFrom.step].sort((a, b) => a - b) : [nearest, nearest] };
}

addEventListener("pointerdown", (event) => {
  if (event.button === 0 && event.target.closest("#plots")) dragFrom = { x: event.clientX, ...pointed(event) };
});
addEventListener("pointermove", (event) => {
  if (!$("#plots") || !(dragFrom || event.target.closest?.("#plots"))) return;
  const { nearest, reading, range } = pointed(event);
  $("#hairline").style.left = `${place(nearest)}%`;
  $("#reading").textContent = dragFrom ? `Steps ${range[0]} to ${range[1]}` : reading;
  if (dragFrom) brush(...range);
});
addEventListener("pointerup", (event) => {
  const range = dragFrom && $("#plots") && pointed(event).range;
  dragFrom = null;
  if (range) go({ from: range[0], to: range[1] });
});
addEventListener("pointercancel", () => {
  dragFrom = null;
  reflect();
});

addEventListener("popstate", () => show());
show();
