// One suggestion at a time, with the photos that are like it.

function guessOf({ label }) {
  const { is_inspection, defects } = state.server;
  const isDefect = is_inspection && (label === "defective" || defects.some(([x]) => x === label));
  return label && { label, role: isDefect ? "defect" : "class" };
}

function give(choice) {
  const photos = [state.current.index, ...state.chosen];
  labelPhotos(photos, choice);
}

// The whole group, since its next photo would only ask the same again.
function skip() {
  const photos = [state.current, ...state.current.similar].map(({ index }) => index);
  sendAbout(photos, "skip", { photos });
}

const unskipAll = () => send("skip", { photos: [] });

function chooseAll() {
  const { current, chosen } = state;
  set({
    chosen: new Set(
      chosen.size < current.similar.length ? current.similar.map((each) => each.index) : [],
    ),
  });
}

function nothingToLabel() {
  const { photos, name, error, work, counts, skipped } = state.server;
  if (error) return empty("Something went wrong", error);
  if (!photos)
    return empty(
      "No pile to label",
      "Give a folder of photos: ",
      h("code", {}, `dynfew review --gallery=${name} photos/`),
    );
  if (work || state.pending)
    return empty("Looking through the photos", "The ones most worth labelling will appear here.");
  if (skipped.length)
    return empty("You skipped the rest", button({ onclick: unskipAll }, "Show them again"));
  const left = photos - (counts.labelled ?? 0) - (counts.bad ?? 0) - (counts.unreadable ?? 0);
  return empty(
    left ? "The rest look like photos that you have labelled" : "Every photo has been seen to",
    button({ class: "primary", onclick: () => showTab("finish") }, "Finish"),
  );
}

function heading({ label, verdict, confidence, reason }) {
  if (verdict === "waiting")
    return h(
      "h2",
      {},
      /^typical|^a photo/.test(reason)
        ? reason[0].toUpperCase() + reason.slice(1)
        : "A photo to label",
    );
  const words = { none: "It may be a new class", unsure: `Perhaps ${label}` }[verdict] ?? label;
  return div(
    "row",
    h("h2", { id: "guess" }, words),
    verdictBadge(verdict, label),
    label && small(`${chance(confidence)} confident`),
    checking("suggestions"),
  );
}

function labelView() {
  const { current, chosen } = state;
  if (!current) return nothingToLabel();
  const source = `photo/${current.index}`;
  const tiles = current.similar.map((each) =>
    photoTile(each, chosen.has(each.index), () =>
      set({ chosen: toggled(state.chosen, each.index) }),
    ),
  );
  const main = h(
    "figure",
    {},
    button(
      {
        class: "plain",
        "aria-label": `Enlarge ${current.name}`,
        onclick: () => enlarge(source, current.name),
      },
      picture(address(source, { side: 512 }), "large", current.name),
    ),
    h("figcaption", { id: "current" }, current.name),
  );
  const group = div(
    "stack",
    div(
      "row",
      button({ onclick: chooseAll }, "Choose all ", kbd("Space")),
      small("Ticked ones get the same label."),
    ),
    div("grid", tiles),
  );
  const guess = guessOf(current);
  const takesGuess = !state.query && state.arrowed === null;
  return [
    h(
      "div",
      { class: "card wide", key: "photos" },
      heading(current),
      div("row top", main, tiles.length > 0 && group),
    ),
    h(
      "div",
      { class: "card side", key: "choices" },
      h(
        "h2",
        { id: "question" },
        chosen.size ? `What are these ${chosen.size + 1}?` : "What is this?",
      ),
      guess &&
        button(
          {
            id: "confirm",
            class: `line ${takesGuess ? "primary" : ""}`,
            onclick: once(() => give(guess)),
          },
          h("span", {}, guess.label),
          takesGuess && kbd("Enter"),
        ),
      picker(current, give, "search"),
      button(
        { id: "skip", onclick: once(skip) },
        tiles.length ? `Skip all ${tiles.length + 1} ` : "Skip ",
        kbd("→"),
      ),
    ),
  ];
}

function labelKeys(key) {
  if (!state.current) return key === "Enter" && (() => set({ query: "" }));
  const guess = guessOf(state.current);
  return { " ": chooseAll, ArrowRight: once(skip), Enter: guess && once(() => give(guess)) }[key];
}

// A name that is begun before its photo has come must not lose its first letters.
function typeAhead(event) {
  event.preventDefault();
  if (event.key.length === 1) set({ query: state.query + event.key });
}
