// The rest of the pile by class, to accept a grid at a time, and the ways to take the work away.

function showGrid(grid) {
  if (`${grid}` === `${state.grid}`) return;
  set({ grid, shown: null, query: "" });
  refresh();
}

// `seen` is the state in which the user chose, since the grid behind a dialog may change.
function accept(choice, seen = state) {
  const [{ shown, grid }, out] = [seen, outIn(seen)];
  if (!shown) return;
  const indices = shown.map((photo) => photo.index).filter((index) => !out.has(index));
  // Only of the guessed class does a photo that is clicked out say anything.
  const others = (choice.label ?? "") === grid[0] ? [...out] : [];
  labelPhotos(indices, choice, others, grid);
  set({ grid: null, shown: null, ...withOut(grid, shown, []) });
}

function tickAllOrNone() {
  const { grid, shown } = state;
  set(withOut(grid, shown, outIn(state).size ? [] : shown.map(({ index }) => index)));
}

const gridChoice = ([label, verdict]) =>
  label ? guessOf({ label }) : { none: { role: "stranger" }, bad: { role: "back" } }[verdict];
const gridName = ([label, verdict]) =>
  label || ({ none: "Strangers", bad: "Bad photos" }[verdict] ?? "Not sorted");

function askForAnother() {
  const seen = state;
  const [{ shown }, out] = [seen, outIn(seen)];
  if (!shown || shown.length === out.size) return;
  const use = (choice) => (set({ dialog: null }), accept(choice, seen));
  const draw = () => div("stack", picker(shown[0], use, "group"));
  set({ query: "", dialog: { title: `What are these ${shown.length - out.size}?`, draw } });
}

function totals() {
  const { counts, is_inspection } = state.server;
  const names = is_inspection
    ? ["labelled", "good", "defective", "unsure"]
    : ["labelled", "sure", "unsure", "none"];
  const words = { none: "none of these", waiting: "left to sort", bad: "bad photos" };
  const shown = [...names, "waiting", ...["bad", "unreadable"].filter((name) => counts[name])];
  return h(
    "dl",
    { id: "totals", class: "figures" },
    shown.map((name) =>
      h(
        "div",
        { key: name },
        h("dd", { id: `total-${name}` }, (counts[name] ?? 0).toLocaleString()),
        h("dt", {}, words[name] ?? name),
      ),
    ),
  );
}

function gridCard() {
  const [{ grid, shown }, out] = [state, outIn(state)];
  if (!shown)
    return empty(
      grid || state.pending || state.server.piles.some(([, verdict]) => verdict !== "bad")
        ? "Sorting the photos"
        : "Nothing is left to accept",
      "Each class shows the photos that the gallery would put in it.",
    );
  const [choice, count] = [gridChoice(grid), shown.length - out.size];
  return div(
    "card wide",
    div(
      "row",
      h("h2", {}, gridName(grid)),
      grid[0] && verdictBadge(grid[1], grid[0]),
      checking("answers"),
      small("The most doubtful come first. Click out any that do not belong."),
    ),
    div(
      "row",
      choice &&
        button(
          { id: "accept", class: "primary", disabled: !count, onclick: once(() => accept(choice)) },
          `${grid[1] === "bad" ? "Put back" : "Accept"} ${count} `,
          kbd("Enter"),
        ),
      button({ id: "other", disabled: !count, onclick: () => askForAnother() }, "Another class…"),
      button(
        { id: "all", onclick: tickAllOrNone },
        out.size ? "Tick all " : "Tick none ",
        kbd("Space"),
      ),
      !count &&
        grid[0] &&
        button({ id: "reject", onclick: once(() => accept(choice)) }, `None is ${grid[0]}`),
    ),
    div(
      "grid accepting",
      shown.map((photo) =>
        photoTile(photo, !out.has(photo.index), () =>
          set(withOut(grid, shown, toggled(outIn(state), photo.index))),
        ),
      ),
    ),
  );
}

function finishView() {
  const { piles, unreadable, revision } = state.server;
  const order = (verdict) =>
    ["sure", "good", "defective", "unsure", "none", "waiting", "bad"].indexOf(verdict);
  const lines = [...piles]
    .sort((a, b) => order(a[1]) - order(b[1]))
    .map(([label, verdict, count]) =>
      button(
        {
          class: "line",
          key: `${verdict} ${label}`,
          "aria-current": `${state.grid}` === `${[label, verdict]}`,
          onclick: () => showGrid([label, verdict]),
        },
        h("span", {}, gridName([label, verdict])),
        label && verdictBadge(verdict, label),
        small(count),
      ),
    );
  const save = (format, name) =>
    button(
      {
        disabled: !revision || state.pending > 0 || (format === "folders" && !isCurrent("answers")),
        onclick: once(async () => {
          const done = await send("save", { format, others: clickedOut() });
          if (done)
            question(
              "Saved",
              [done.path, ...done.notes].map((line) => div("stack", line)),
            );
        }),
      },
      name,
    );
  return [
    h(
      "div",
      { class: "card full row", key: "top" },
      totals(),
      checking("answers"),
      h(
        "div",
        { class: "row end", key: "save" },
        small("Save:"),
        save("csv", "Table"),
        save("folders", "Folders"),
        save("saved_model", "SavedModel"),
        save("litert", "LiteRT"),
      ),
    ),
    h(
      "div",
      { class: "card side", key: "list" },
      h("h3", {}, "Still to accept"),
      h("div", { id: "piles", class: "stack scrolls" }, lines),
      unreadable.length > 0 &&
        h(
          "details",
          {},
          h("summary", {}, "Unreadable files"),
          unreadable.map(({ name, error }) => h("p", {}, small(`${name}: ${error}`))),
        ),
    ),
    gridCard(),
  ];
}

function finishKeys(key) {
  if (!state.shown) return null;
  const choice = outIn(state).size < state.shown.length && gridChoice(state.grid);
  return { " ": tickAllOrNone, Enter: choice && once(() => accept(choice)) }[key];
}
