// The first question, for a gallery that has no classes.

const COMMAS = /[,;\t，、；]/;
const KEEP_AFTER_MS = 400;

function namesIn({ names, splits }) {
  return (names ?? state.server.keys.filter(Boolean).join("\n"))
    .split("\n")
    .flatMap((line) => (names !== null && splits ? line.split(COMMAS) : line))
    .map((name) => name.trim())
    .filter(Boolean)
    .filter((name, place, all) => all.findIndex((x) => folded(x) === folded(name)) === place);
}

// With `inspection` null, the server only keeps the names, so that they outlast a restart.
// Any call cancels a reading of names that is under way.
function start(inspection, readNames = false) {
  clearTimeout(start.timer);
  const listed = namesIn(state.start);
  const names = inspection && !listed.length ? ["good"] : listed;
  return send("start", { inspection, names, read_names: readNames });
}

function startView() {
  const { isInspection, names, splits } = state.start;
  const { can_read_names, reading } = state.server;
  const listed = namesIn(state.start);
  const change = (values) => {
    set({ start: { ...state.start, ...values } });
    clearTimeout(start.timer);
    start.timer = setTimeout(start, KEEP_AFTER_MS, null);
  };
  const kind = (value, title, text) =>
    button(
      {
        class: "choice",
        "aria-pressed": isInspection === value,
        onclick: () => change({ isInspection: value }),
      },
      h("b", {}, title),
      small(text),
    );
  const begin = once(() =>
    isInspection || !can_read_names || listed.length < 2
      ? start(isInspection)
      : question(
          `Sort the pile by what these ${listed.length} names say?`,
          "That saves many labels. The first time, it downloads 1.1 GB.",
          ["Begin without", () => start(false)],
          ["Download and sort", () => start(null, true)],
        ),
  );
  if (reading?.work)
    return div(
      "card empty",
      h("h2", {}, "Reading the names"),
      div("row", progress(reading.work)),
      button({ id: "cancel", onclick: once(() => start(null)) }, "Cancel"),
    );
  const title = isInspection
    ? "Your products, if there are several"
    : "Your classes, if you know them";
  return div(
    "card narrow",
    h("h2", {}, "What do you want to do with these photos?"),
    div(
      "row",
      kind(false, "Classify", "Say which of several classes each photo shows."),
      kind(true, "Inspect", "Learn from good parts, and find the defective ones."),
    ),
    h(
      "label",
      { class: "stack" },
      `${title}: one on each line, or with commas`,
      h("textarea", {
        id: "names",
        rows: 6,
        value: names ?? listed.join("\n"),
        oninput: (event) => change({ names: event.target.value }),
      }),
    ),
    h(
      "div",
      { id: "listed", class: "row" },
      listed.map((name) => h("span", { class: "badge name" }, name)),
    ),
    COMMAS.test(names ?? "") &&
      h(
        "label",
        { class: "row", key: "splits" },
        h("input", {
          type: "checkbox",
          checked: splits,
          onchange: (event) => change({ splits: event.target.checked }),
        }),
        "A comma begins another name",
      ),
    reading?.error && h("p", { id: "failure", class: "error", role: "alert" }, reading.error),
    h(
      "div",
      { class: "row", key: "begin" },
      button({ id: "begin", class: "primary", onclick: begin }, "Begin"),
    ),
  );
}
