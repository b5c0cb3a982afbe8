// What the views share.

// Only certainty is shown as 100%.
const percent = (share) => (share == null ? "–" : `${Math.floor(100 * share + 1e-6)}%`);
const chance = (share) => percent(Math.min(share, 0.99));
const plural = (count, word) => `${count.toLocaleString()} ${word}${count === 1 ? "" : "s"}`;
const toggled = (values, value) =>
  new Set(values.has(value) ? [...values].filter((each) => each !== value) : [...values, value]);

const div = (kind, ...children) => h("div", { class: kind }, children);
const kbd = (name) => h("kbd", {}, name);
const small = (...children) => h("small", {}, children);
const button = (props, ...children) => h("button", { type: "button", ...props }, children);
const empty = (title, ...text) => div("card empty", h("h2", {}, title), h("p", {}, text));
// A new source gets a new node, so that the picture before it never stands under its name.
const picture = (src, kind, alt = "") =>
  h("img", { key: src, src, class: kind, alt, loading: "lazy" });

// A label that is the verdict's own word, such as "defective", needs no badge.
const verdictBadge = (verdict, label) =>
  verdict !== label?.toLowerCase() &&
  h("span", { class: `badge ${verdict}` }, { none: "none of these" }[verdict] ?? verdict);
const checking = (part) => !isCurrent(part) && h("span", { class: "badge checking" }, "checking…");

const progress = ({ task, done, of }) => [
  h("span", {}, of ? `${task}: ${done.toLocaleString()} of ${of.toLocaleString()}` : `${task}…`),
  of > 0 && h("progress", { max: of, value: done }),
];

// A text field for the part of the state that is called `name`.
const field = (id, placeholder, name, onsubmit, props = {}) =>
  h(
    "form",
    { id: `${id}-form`, class: "grow", onsubmit },
    h("input", {
      id,
      placeholder,
      "aria-label": placeholder,
      autocomplete: "off",
      value: state[name],
      oninput: (event) => set({ [name]: event.target.value }),
      ...props,
    }),
  );

function enlarge(source, name, ...actions) {
  set({
    dialog: { title: name, body: picture(address(source, { side: 1200 }), "huge", name), actions },
  });
}

function tile({ source, name, isChosen, onclick, actions = [] }) {
  const zoom = () => enlarge(source, name, ...actions);
  return h(
    "div",
    { class: "tile", key: source },
    button(
      { class: "pick", "aria-label": name, "aria-pressed": isChosen, title: name, onclick },
      picture(address(source)),
    ),
    button(
      { class: "zoom", "aria-label": `Enlarge ${name}`, title: "Enlarge", onclick: zoom },
      "⤢",
    ),
  );
}

// A photo of the pile. Enlarged, it can get a class of its own.
function photoTile(photo, isChosen, onclick) {
  const own = () =>
    set({
      query: "",
      dialog: {
        title: `What is ${photo.name}?`,
        draw: () =>
          div(
            "row top",
            picture(address(`photo/${photo.index}`, { side: 512 }), "large"),
            div(
              "stack side",
              picker(
                photo,
                (choice) => (set({ dialog: null }), labelPhotos([photo.index], choice)),
                "own",
              ),
            ),
          ),
      },
    });
  return tile({
    source: `photo/${photo.index}`,
    name: photo.name,
    isChosen,
    onclick,
    actions: [["Give it its own class", own]],
  });
}

function question(title, text, ...actions) {
  set({ dialog: { title, body: div("stack", text), actions } });
}

function dialog() {
  const { title, body, draw, actions = [] } = state.dialog;
  // A name that was typed into the dialog goes with it.
  const close = () => set({ dialog: null, ...(state.dialog?.draw && { query: "" }) });
  const choices = actions.map(([name, action], place) =>
    button(
      { class: place ? null : "primary", onclick: () => state.dialog && (close(), action()) },
      name,
    ),
  );
  return h(
    "dialog",
    { key: title, "aria-label": title, oncancel: close },
    h("h2", {}, title),
    draw?.() ?? body,
    div(
      "row",
      choices,
      button({ onclick: close }, actions.length && !body?.props.src ? "Cancel" : "Close"),
    ),
  );
}
