// The header, the tabs and the mouse.

const TABS = {
  label: { title: "Label", view: labelView, keys: labelKeys, type: typeAhead },
  finish: { title: "Finish", view: finishView, keys: finishKeys, type: askForAnother },
  classes: { title: "Classes", view: classesView },
  ask: { title: "Try a photo", view: askView },
};

const COMMAND = /Mac/.test(navigator.platform) ? "⌘" : "Ctrl+";

const tabNow = () => state.tab ?? (state.server.photos ? "label" : "classes");
const showTab = (tab) => set({ tab, query: "", shown: outIn(state).size ? state.shown : null });

async function step(path, body = {}) {
  set({ query: "" });
  const done = await send(path, body);
  if (!done) return;
  notify(`${path === "undo" ? "Undid" : "Redid"}: ${done.description}`);
  const nothing = { current: null, chosen: new Set(), shown: null };
  set({ ...nothing, ...(path === "undo" && asItWas(done)), actedAt: performance.now() });
}

// Brings back the grid or the suggestion that an undone step was taken on.
function asItWas({ photos, others, grid, is_skip }) {
  const indices = (some) => new Set(some.map((photo) => photo.index));
  const shown = [...others, ...photos];
  if (grid) return { tab: "finish", grid, shown, ...withOut(grid, shown, indices(others)) };
  const [first, ...similar] = photos;
  const current = { ...first, reason: "", similar };
  return first && { tab: "label", current, chosen: indices(is_skip ? [] : similar) };
}

const undoOwn = once(() => (state.server.undo || state.pending) && step("undo"));
const redo = once(() => state.server.redo && step("redo"));

const canStartAgain = () => state.server.has_begun && !state.server.revision;

function undoAny() {
  const { undo, last_change } = state.server;
  if (undo) return undoOwn();
  if (canStartAgain()) return start(null);
  question("Undo a change from before this page?", last_change.description, [
    "Undo it",
    () => step("undo", { older: last_change.id }),
  ]);
}

function figures() {
  const { audit, classes, is_current, is_inspection, max_error } = state.server;
  const figure = (value, name, title) => h("div", { title }, h("dd", {}, value), h("dt", {}, name));
  const tried = `Each of ${audit?.members ?? "the"} examples was tried against the others.`;
  const onchange = async () => {
    const { budget } = state;
    const typed = Number(budget) / 100;
    if (typed >= 0.001 && typed <= 0.5) await send("budget", { max_error: typed });
    else notify("The budget must be from 0.1% to 50%.", true);
    if (state.budget === budget) set({ budget: null });
  };
  const budget = h("input", {
    id: "budget",
    type: "number",
    min: 0, // The arrows count their steps from here.
    max: 50,
    step: 0.5,
    "aria-label": "Error budget in per cent",
    disabled: !max_error,
    value: state.budget ?? +(100 * (max_error ?? 0.05)).toFixed(2),
    oninput: (event) => set({ budget: event.target.value }),
    onchange,
  });
  return h(
    "dl",
    { id: "figures", class: `figures ${is_current.audit ? "" : "stale"}` },
    figure(
      classes.reduce((sum, [, count]) => sum + count, 0).toLocaleString(),
      `examples in ${classes.length} ${classes.length === 1 ? "class" : "classes"}`,
    ),
    figure(
      percent(classes.length > 1 || is_inspection ? audit?.accuracy : null),
      is_inspection ? "good parts pass" : "named rightly",
      tried,
    ),
    figure(
      percent(audit?.budget.automatic),
      "need no person",
      `The share of photos that are sure. ${tried}`,
    ),
    figure(
      [budget, "%"],
      "of those may be wrong",
      "The error budget. A smaller one leaves more to a person.",
    ),
  );
}

function header() {
  const { name, has_begun, undo, redo: undone, last_change } = state.server;
  const tabs = Object.entries(TABS).map(([tab, { title }]) =>
    button(
      { id: `tab-${tab}`, "aria-current": tab === tabNow(), onclick: () => showTab(tab) },
      title,
    ),
  );
  return h(
    "header",
    {},
    h("h1", {}, name),
    has_begun && h("nav", {}, tabs),
    has_begun && figures(),
    h(
      "div",
      { class: "row", key: "history" },
      button(
        {
          id: "undo",
          disabled: !undo && !last_change && !canStartAgain(),
          title: undo && `Undo: ${undo}`,
          onclick: undoAny,
        },
        "Undo ",
        kbd(`${COMMAND}Z`),
      ),
      button(
        { id: "redo", disabled: !undone, title: undone && `Redo: ${undone}`, onclick: redo },
        "Redo ",
        kbd(`${COMMAND}Y`),
      ),
    ),
  );
}

function status() {
  const { work, error, doubt } = state.server;
  const idle = doubt && `${doubt[0].toUpperCase()}${doubt.slice(1).replaceAll("`", "")}.`;
  return h(
    "div",
    { id: "work", role: "status", class: error ? "error" : null },
    error ?? (state.pending ? "Saving…" : work ? progress(work) : idle),
  );
}

function draw() {
  const { server, isLost, notice } = state;
  const view = () =>
    server.has_begun ? TABS[tabNow()].view() : server.error ? nothingToLabel() : startView();
  patch(
    document.getElementById("app"),
    h(
      "div",
      {},
      isLost && h("p", { id: "lost", role: "alert" }, isLost),
      server && [
        header(),
        status(),
        h(
          "main",
          { key: server.has_begun ? tabNow() : "start", id: server.has_begun ? tabNow() : "start" },
          view(),
        ),
      ],
      state.dialog && dialog(),
      notice &&
        h(
          "p",
          { id: "notice", role: "alert", class: notice.isError ? "error" : null },
          notice.text,
        ),
    ).children,
  );
  const shown = document.querySelector("dialog:not([open])");
  shown?.showModal();
  shown?.querySelector("input, .primary")?.focus();
}

// The second click of a double click would act again, on whatever has come under the pointer.
for (const name of ["mousedown", "click"]) {
  const swallow = (event) => {
    if (event.detail < 2 || !event.target.closest("dialog, button")) return;
    if (event.target.matches("input")) return;
    event.preventDefault();
    event.stopPropagation();
  };
  document.addEventListener(name, swallow, true);
}
// After a click, Enter must mean the page's action, and not that button again.
document.onclick = (event) =>
  event.detail && !state.dialog && event.target.closest("button")?.blur();
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => (event.preventDefault(), tryPhoto(event.dataTransfer.files[0]));
document.onpaste = (event) => tryPhoto(event.clipboardData.files[0]);
window.onbeforeunload = (event) =>
  state.pending || clickedOut().length ? event.preventDefault() : undefined;
unskipAll(); // What an earlier page skipped is suggested again.
