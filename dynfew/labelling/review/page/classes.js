// Browses classes, and corrects them. With no class open, it shows what looks wrong.

function showClass(open) {
  set({ open, most: 120, picked: new Set(), mode: "move", query: "" });
  refresh();
}

async function move(label, { label: to, role = "class" }, ids) {
  set({ picked: new Set(), query: "", mode: "move" });
  const done = await send("move", { label, to, ids, role });
  if (!done) return;
  notify(
    ids
      ? `Moved ${plural(done.moved, "photo")} to ${to || "None of these"}`
      : `${label} is now ${to}`,
  );
  if (!ids) showClass(to);
}

function doubts() {
  const { audit, is_current } = state.server;
  if (!audit && !is_current.audit)
    return empty("Checking the gallery", "This takes a moment after each change.");
  if (!audit)
    return empty(
      "Too few examples to check",
      "Give a class a second photo, and dynfew can test itself.",
    );
  const suspects = audit.suspects.map(({ id, label, predicted }) =>
    h(
      "div",
      { class: "row", key: id },
      button(
        {
          class: "plain",
          "aria-label": `Enlarge example ${id}`,
          onclick: () => enlarge(`example/${id}`, label),
        },
        picture(address(`example/${id}`), "small"),
      ),
      div(
        "stack grow",
        h("p", {}, "In ", h("b", {}, label), ", but looks like ", h("b", {}, predicted)),
        div(
          "row",
          button(
            { onclick: once(() => move(label, guessOf({ label: predicted }), [id])) },
            `Move to ${predicted}`,
          ),
          button({ onclick: once(() => send("confirm", { example: id, label })) }, "It is right"),
        ),
      ),
    ),
  );
  const pairs = audit.confusions.map(({ label, predicted, count }) =>
    button(
      { class: "line", onclick: () => showClass(label) },
      h("span", {}, h("b", {}, label), " taken for ", h("b", {}, predicted)),
      small(plural(count, "time")),
    ),
  );
  const card = (title, rows, none) =>
    div(
      "card",
      div("row", h("h2", {}, title), checking("audit")),
      rows.length ? div("stack", rows) : small(none),
    );
  return div(
    "stack loose wide",
    card("Suspected mislabels", suspects, "No example looks like another class."),
    card("Confused pairs", pairs, "No class was taken for another."),
  );
}

function classTools(label, ids) {
  if (state.mode === "rename") {
    const onsubmit = (event) => {
      event.preventDefault();
      const to = state.query.trim();
      const same = candidates(to).find((each) => each.fit === FIT.same && each.label !== label);
      if (same)
        notify(`There is a class “${same.label}” already. To join the two, use Merge.`, true);
      else if (to && to !== label) move(label, { ...guessOf({ label }), label: to }, null);
    };
    return div(
      "row",
      field("new-name", "New name", "query", onsubmit),
      h("button", { form: "new-name-form" }, "Rename"),
    );
  }
  if (state.mode === "merge") {
    const merge = (to) =>
      question(`Merge “${label}” into “${to.label}”?`, "All of its examples move there.", [
        "Merge",
        () => move(label, to, null),
      ]);
    return div(
      "stack limited",
      small("Merge the whole class into:"),
      picker(null, merge, "merge", { except: label, onlyClasses: true }),
    );
  }
  if (!ids.length) return small("Tick photos to move or delete them.");
  return div(
    "stack limited",
    small(`Move ${plural(ids.length, "photo")} to:`),
    picker(null, (to) => move(label, to, ids), "move", { except: label }),
  );
}

function examplesCard() {
  const {
    open,
    picked,
    mode,
    server: { examples },
  } = state;
  const photos = examples.of === open ? examples.photos : [];
  const ids = photos.map(({ id }) => id).filter((id) => picked.has(id));
  const remove = () =>
    question(
      `Delete ${plural(ids.length, "example")} for good?`,
      "This cannot be undone, and Undo stops here. The photos' own files stay, and the pile sets them aside.",
      ["Delete", () => (set({ picked: new Set() }), send("delete", { label: open, ids }))],
    );
  const modeButton = (name, text) =>
    button(
      {
        "aria-pressed": mode === name,
        onclick: () => {
          set({
            mode: mode === name ? "move" : name,
            query: name === "rename" && mode !== name ? open : "",
          });
          document.getElementById("new-name")?.select();
        },
      },
      text,
    );
  const tiles = photos.map(({ id, name }) =>
    tile({
      source: `example/${id}`,
      name,
      isChosen: picked.has(id),
      onclick: () => set({ picked: toggled(state.picked, id), mode: "move" }),
    }),
  );
  return div(
    "card wide",
    div(
      "row",
      h("h2", { class: "grow" }, open || "None of these"),
      open && [modeButton("rename", "Rename"), modeButton("merge", "Merge")],
      button({ id: "delete", disabled: !ids.length, onclick: remove }, "Delete"),
    ),
    h("div", { class: "grid", key: "tiles" }, tiles),
    examples.count > photos.length &&
      photos.length > 0 &&
      button(
        { id: "more", onclick: () => (set({ most: state.most + 240 }), refresh()) },
        `Show more of ${examples.count}`,
      ),
    h("div", { class: "tools", key: "tools" }, classTools(open, ids)),
  );
}

function classesView() {
  const { classes, defects, strangers, audit } = state.server;
  if (!classes.length) return empty("No classes yet", "Label a photo, and its class appears here.");
  const accuracy = new Map(audit?.classes);
  const all = [...classes, ...defects, ...(strangers ? [["", strangers]] : [])];
  const line = (label, text, note) =>
    button(
      {
        class: "line",
        key: `${label}`,
        "aria-current": label === state.open,
        onclick: () => showClass(label),
      },
      h("span", {}, text),
      small(note),
    );
  const typed = state.filter.trim();
  const found = typed ? candidates(typed).map(({ label, count }) => [label, count]) : all;
  const onsubmit = (event) => (event.preventDefault(), found.length && showClass(found[0][0]));
  const lines = found.map(([label, count]) =>
    line(
      label,
      label || h("i", {}, "None of these"),
      accuracy.get(label) == null ? count : `${count} · ${percent(accuracy.get(label))}`,
    ),
  );
  return [
    h(
      "div",
      { class: "card side", key: "list" },
      line(null, "Needs a look", audit?.suspects.length ?? 0),
      field("filter", "Search the classes", "filter", onsubmit),
      h("h3", {}, "Class, examples · named rightly"),
      h("div", { id: "class-list", class: "stack scrolls" }, lines),
    ),
    all.some(([label]) => label === state.open) ? examplesCard() : doubts(),
  ];
}
