// Chooses a class: by a click, by its name or number, or with the arrows. Enter takes only the line
// that is marked, and a near match or a new class takes a question.

// Beside a class that is called "7", a typed number must be a name.
const numberOf = (label) =>
  state.server.classes.some(([each]) => /^\d+$/.test(each))
    ? 0
    : state.server.keys.indexOf(label) + 1;

// What a photo can be, other than of a class.
const asides = (photo) => [
  state.server.is_inspection
    ? { name: "Defective", label: "defective", role: "defect" }
    : { name: "None of these", label: "", role: "stranger" },
  ...(photo?.index == null ? [] : [{ name: "Bad photo", role: "bad" }]),
];

// The best fit first, and then the likeliest for the `photo`.
function candidates(typed, photo, others = []) {
  const { classes, defects } = state.server;
  const likely = ({ label }) => (photo?.top?.includes(label) ? photo.top.indexOf(label) : 99);
  const isLiteral = ({ name }) => name === typed;
  const all = [
    ...classes.map(([label, count]) => ({ name: label, label, count, role: "class" })),
    ...defects.map(([label, count]) => ({ name: label, label, count, role: "defect" })),
  ];
  const fitOf = ({ name, label }) => {
    const isItsNumber = /^[1-9]\d*$/.test(typed) && numberOf(label) === Number(typed);
    return !typed ? FIT.begun : isItsNumber ? FIT.number : fit(typed, name);
  };
  return [...all, ...others.filter((x) => typed && !all.some(({ label }) => label === x.label))]
    .map((each) => ({ ...each, key: `${each.role} ${each.name}`, fit: fitOf(each) }))
    .filter((each) => each.fit < FIT.none)
    .sort((a, b) => a.fit - b.fit || isLiteral(b) - isLiteral(a) || likely(a) - likely(b));
}

// With `isMeant`, the `other` class is the first answer.
function askAboutNew(label, use, other, isMeant) {
  const make = (role) => () => use({ label, role });
  const ways = state.server.is_inspection
    ? [
        ["A kind of defect", make("defect")], // First, since a slip then passes no faulty part.
        ["Good parts of a new product", make("class")],
      ]
    : [[`Make the class “${label}”`, make("class")]];
  const match = other ? [[`Use “${other.name}”`, () => use(other)]] : [];
  question(
    isMeant ? `Did you mean “${other.name}”?` : "A new class?",
    `There is no class “${label}” yet.`,
    ...(isMeant ? [...match, ...ways] : [...ways, ...match]),
  );
}

// `use` gets { label, role }. With `onlyClasses`, there are no `asides`.
function picker(photo, use, id, { except = null, onlyClasses = false } = {}) {
  const typed = state.query.trim();
  const isOffered = (each) => each.label !== except;
  const others = onlyClasses ? [] : asides(photo).filter(isOffered);
  const all = candidates(typed, photo, others);
  const found = all.filter(isOffered);
  const [best] = found;
  const fresh = typed && all[0]?.fit !== FIT.same && { key: "new" };
  const lines = [...found, ...(fresh ? [fresh] : [])];
  const arrowed = lines.find(({ key }) => key === state.arrowed);
  const isClear = [FIT.same, FIT.number, FIT.near].includes(best?.fit);
  const marked = arrowed ?? (isClear ? best : best?.fit !== FIT.begun && fresh);
  const take = (line) => (line === fresh ? askAboutNew(typed, use, best) : use(line));
  const onsubmit = (event) => {
    event.preventDefault();
    if (!marked) return typed && notify("Choose a line with ↑ or ↓, or click it.");
    document.activeElement.blur();
    if (!arrowed && marked.fit === FIT.near) askAboutNew(typed, use, marked, true);
    else take(marked);
  };
  const onarrow = (key) => {
    const at = lines.indexOf(marked);
    const next = key === "ArrowDown" ? (lines[at + 1] ?? lines[0]) : lines.at(Math.max(at, 0) - 1);
    set({ arrowed: next?.key ?? null });
    document.querySelector(".marked")?.scrollIntoView({ block: "nearest" });
  };
  const line = (each, ...children) =>
    button(
      {
        class: `line ${each === fresh ? "new" : ""} ${each === marked ? "marked" : ""}`,
        key: each.key,
        "aria-current": each === marked,
        onclick: each === fresh ? () => take(each) : once(() => take(each)),
      },
      children,
      each === marked && kbd("Enter"),
    );
  const placeholder = found.length || typed ? "Search, or name a new class" : "Name its class";
  return [
    field(id, placeholder, "query", onsubmit, { onarrow }),
    h(
      "div",
      { id: `${id}-list`, class: "stack scrolls" },
      found.map((each) =>
        line(
          each,
          each.role === "class" && numberOf(each.label) > 0 && kbd(numberOf(each.label)),
          h("span", {}, each.name),
          small(each.role === "defect" && each.count && "defect · ", each.count),
        ),
      ),
    ),
    fresh && line(fresh, h("span", {}, `New class “${typed}”…`)),
    others.length > 0 &&
      h(
        "div",
        { id: `${id}-aside`, class: "row" },
        others.map((each) =>
          button(
            {
              onclick: once(() => use(each)),
            },
            each.name,
          ),
        ),
      ),
  ];
}
