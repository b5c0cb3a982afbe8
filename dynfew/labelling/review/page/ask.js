// Answers a photo that is dropped, pasted or chosen, and learns from the user's word on it.

const MOST_BYTES = 100e6; // as in server.py

async function ask(file) {
  if (!state.server?.classes.length) return;
  const asked = { file, answer: null };
  set({ asked });
  const answer = await request(address("ask"), { method: "POST", body: file });
  if (state.asked === asked) set({ asked: answer && { file, answer } }); // A later photo wins.
}

// The page keeps the bytes, since the file may have moved by the time that it is taught.
async function tryPhoto(file) {
  if (!file || !state.server?.has_begun) return;
  set({ tab: "ask", query: "" });
  if (file.size > MOST_BYTES) return notify(`${file.name} has over ${MOST_BYTES / 1e6} MB.`, true);
  const bytes = await file.arrayBuffer().catch(() => null);
  if (bytes?.byteLength) ask(new File([bytes], file.name));
  else notify(`${file.name} is a folder, is empty or has moved. Give one photo.`, true);
}

async function teach({ label = "", role = "class" }) {
  set({ query: "" });
  const done = await send("teach", state.asked.file, { label, role });
  if (done)
    notify(done.trouble[0] ?? `Enrolled as ${label || "none of these"}`, done.trouble.length > 0);
}

function askView() {
  const { asked, server } = state;
  const onchange = ({ target }) => (tryPhoto(target.files[0]), (target.value = ""));
  const input = h("input", { id: "file", type: "file", hidden: true, onchange });
  const choose = button(
    { onclick: () => document.getElementById("file").click() },
    asked ? "Try another" : "Choose a photo",
  );
  if (!server.classes.length)
    return empty("Nothing to compare with yet", "Label a few photos first.");
  if (!asked) return [empty("Drop a photo here, or paste one", choose), input];
  if (!asked.answer)
    return [empty("Checking the photo", "This takes longer just after a change."), input];
  const { label, verdict, confidence, known, photo, heat, top, nearest } = asked.answer;
  const figure = (src, caption) =>
    h("figure", {}, picture(src, "large"), h("figcaption", {}, caption));
  const words = { none: "None of these", unsure: `Perhaps ${label}` }[verdict] ?? label;
  const guess = verdict !== "none" && guessOf({ label });
  const examples = [...new Set(nearest.map((each) => each.label))].map((name) =>
    div(
      "stack",
      small(name),
      div(
        "row",
        nearest
          .filter((each) => each.label === name)
          .map(({ id }) => picture(address(`example/${id}`), "small", name)),
      ),
    ),
  );
  return [
    h(
      "div",
      { class: "card wide", key: "answer" },
      div(
        "row",
        h("h2", { id: "verdict" }, words),
        verdict !== "none" && [
          verdictBadge(verdict, label),
          small(`${chance(confidence)} confident`),
        ],
      ),
      div(
        "row top",
        figure(photo, asked.file.name),
        heat &&
          figure(
            heat,
            known && !server.is_inspection ? "What matched the class" : "What did not match",
          ),
      ),
      h("h3", {}, "Nearest examples"),
      div("row top", examples),
      div("row", choose),
    ),
    h(
      "div",
      { class: "card side", key: "teach" },
      h("h2", {}, "Teach it"),
      guess &&
        button(
          { id: "right", class: "line primary", onclick: once(() => teach(guess)) },
          h("span", {}, `Yes, it is ${label}`),
        ),
      picker({ top: top.map((each) => each.label) }, teach, "teach"),
    ),
    input,
  ];
}
