// The page's one state, and all talk with the server. Every change of the state goes through `set`.

const token = new URLSearchParams(location.search).get("token");
const page = crypto.randomUUID();
const address = (path, query = {}) => `${path}?${new URLSearchParams({ ...query, page, token })}`;
// After an action, or a new photo, a second press within this time is a slip.
const SETTLE_MS = 300;

let state = {
  server: null, // what the server last said
  isLost: null, // why it does not answer
  tab: null,
  start: { isInspection: false, names: null, splits: true }, // `names` once any are typed
  current: null, // the suggestion that is shown, which stays put while newer ones arrive
  chosen: new Set(), // its similar photos that get the same label
  saving: [], // photos whose labels or skips are on their way
  grid: null, // [label, verdict] in Finish
  shown: null, // its photos, which stay put too
  outOf: new Map(), // by label, the photos that are clicked out of its grids
  // A label changes few guesses, so the next grid need not wait for the fit. Other changes may.
  awaitsAnswers: false,
  open: null, // the class in Classes; "" for the counter-examples
  most: 120,
  picked: new Set(), // its chosen examples
  mode: "move",
  asked: null, // { file, answer } in Try a photo
  query: "",
  arrowed: null, // the line of the search that the arrows have chosen
  filter: "", // of the list in Classes
  budget: null, // until the server has it
  dialog: null,
  notice: null,
  pending: 0,
  actedAt: -SETTLE_MS,
};

function set(change) {
  state = { ...state, ...("query" in change && { arrowed: null }), ...change };
  state = { ...state, ...followed() };
  draw();
}

// What follows from the server's word: the photos that are on show. They stay put, so that an
// action takes what was seen, but lose any that have been seen to elsewhere.
function followed() {
  if (!state.server) return {};
  const closed = new Set([...state.server.closed, ...state.saving]);
  const isOpen = (photo) => !closed.has(photo.index);
  return { ...followedSuggestion(isOpen), ...followedGrid(isOpen) };
}

const isCurrent = (part) => !state.pending && state.server.is_current[part];

const among = (indices, photos) =>
  new Set(photos.map((photo) => photo.index).filter((index) => indices.has(index)));

function followedSuggestion(isUnlabelled) {
  const { server, current, chosen } = state;
  const skipped = new Set(server.skipped);
  const isOpen = (photo) => isUnlabelled(photo) && !skipped.has(photo.index);
  if (current && isOpen(current)) {
    const fresh = server.suggestions.find((each) => each.index === current.index) ?? current;
    const similar = (chosen.size ? current : fresh).similar.filter(isOpen);
    return { current: { ...fresh, similar }, chosen: among(chosen, similar) };
  }
  const next = server.suggestions.find(isOpen);
  if (!next) return { current: null, chosen: new Set() };
  return {
    current: { ...next, similar: next.similar.filter(isOpen) },
    chosen: new Set(),
    actedAt: performance.now(),
  };
}

function followedGrid(isOpen) {
  const { server, grid, shown, saving } = state;
  const labels = [
    "",
    "defective",
    ...[...server.classes, ...server.defects].map(([label]) => label),
  ];
  const none = { shown: null };
  if (grid && !labels.includes(grid[0])) return { ...none, grid: null };
  const belongs = grid?.[1] === "bad" ? (photo) => !saving.includes(photo.index) : isOpen;
  const kept = shown?.filter(belongs);
  const isChecked = isCurrent("answers") && `${server.grid.of}` === `${grid}`;
  if (kept?.length && !isChecked) return { shown: kept };
  if (kept?.length && server.grid.photos.length) return checked(kept, server.grid.photos);
  if (state.awaitsAnswers && !isCurrent("answers")) return none;
  // Without a grid of the user's choice, the server offers the next one.
  const isAnswer =
    tabNow() === "finish" && `${server.grid.asked}` === `${grid}` && !(state.pending && !grid);
  const photos =
    isAnswer && labels.includes(server.grid.of?.[0]) ? server.grid.photos.filter(belongs) : [];
  if (!photos.length) return isAnswer ? { ...none, grid: null } : none;
  return { grid: server.grid.of, shown: photos, actedAt: performance.now() };
}

// The photos that still belong keep their order, and new ones get a second to be seen.
function checked(shown, fresh) {
  const isIn = (photos) => (photo) => photos.some(({ index }) => index === photo.index);
  const added = fresh.filter((photo) => !isIn(shown)(photo));
  const pause = added.length && { actedAt: performance.now() + 1000 - SETTLE_MS };
  return { shown: [...shown.filter(isIn(fresh)), ...added], ...pause };
}

// Of the photos on show, those that are clicked out.
const outIn = ({ grid, shown, outOf }) => among(outOf.get(grid?.[0]) ?? new Set(), shown ?? []);

// The change of state by which, of these photos in a label's grid, just `out` are clicked out.
function withOut([label], photos, out) {
  const isElsewhere = (index) => !photos.some((photo) => photo.index === index);
  const others = [...(state.outOf.get(label) ?? [])].filter(isElsewhere);
  return { outOf: new Map(state.outOf).set(label, new Set([...others, ...out])) };
}

// Those that the server has not been told of.
const clickedOut = () =>
  [...state.outOf.values()]
    .flatMap((indices) => [...indices])
    .filter((index) => !state.server.closed.includes(index));

function notify(text, isError = false) {
  const notice = { text, isError };
  set({ notice });
  setTimeout(() => state.notice === notice && set({ notice: null }), isError ? 12000 : 4000);
}

// Gives the answer, or shows the error and gives null.
async function request(url, options) {
  try {
    const response = await fetch(url, options);
    const answer = await response.json();
    if (response.ok) return answer;
    if (response.status === 403) set({ isLost: answer.error });
    else notify(answer.error, true);
  } catch {
    if (options) notify("That did not reach dynfew review, and nothing was changed.", true);
    else set({ isLost: "dynfew review has stopped. Start it again, and open its new address." });
  }
  return null;
}

const refresh = () => (refresh.latest = fetchState());

async function fetchState() {
  const turn = (refresh.turn = (refresh.turn ?? 0) + 1);
  const { grid, open, most } = state;
  const query = {
    most,
    ...(grid && { label: grid[0], verdict: grid[1] }),
    ...(open !== null && { examples: open }),
  };
  const server = await request(address("state", query));
  // An answer from before a change must not undo it on screen.
  if (turn !== refresh.turn) return refresh.latest;
  clearTimeout(refresh.timer);
  refresh.timer = setTimeout(refresh, server?.work ? 400 : 1000);
  if (!server) return;
  const isChanged = state.server && server.revision !== state.server.revision;
  // A change from elsewhere may have labelled what is on show.
  const isForeign =
    isChanged &&
    !state.pending &&
    !state.chosen.size &&
    !outIn(state).size &&
    !state.query &&
    state.arrowed === null;
  set({
    server,
    isLost: null,
    ...(isForeign && { current: null, shown: null, awaitsAnswers: true }),
  });
  if (isChanged && state.asked) ask(state.asked.file);
}

let queue = Promise.resolve();

// Changes reach the server in order, and the page goes on without waiting for them.
function send(path, body, query) {
  const options = {
    method: "POST",
    body: body instanceof Blob ? body : JSON.stringify(body),
    headers: { "Content-Type": "application/json" },
  };
  const isLabel = path === "label" || path === "skip";
  const grid = isLabel || path === "save" ? {} : { shown: null, awaitsAnswers: true };
  set({
    pending: state.pending + 1,
    ...(isLabel ? { awaitsAnswers: false } : grid),
  });
  queue = queue.then(async () => {
    const answer = await request(address(path, query), options);
    await refresh();
    set({ pending: state.pending - 1 });
    return answer;
  });
  return queue;
}

// Wraps an action, so that a double click or a bouncing key runs it once, on what was seen.
const once =
  (action) =>
  (...values) => {
    if (performance.now() - state.actedAt < SETTLE_MS) return;
    set({ actedAt: performance.now() });
    return action(...values);
  };

// The page shows none of these `photos` while the change is on its way.
async function sendAbout(photos, path, body) {
  set({ saving: [...state.saving, ...photos], query: "" });
  const done = await send(path, body);
  set({ saving: state.saving.filter((index) => !photos.includes(index)) });
  return done;
}

async function labelPhotos(photos, { label = "", role = "class" }, others = [], grid = null) {
  const done = await sendAbout([...photos, ...others], "label", {
    photos,
    label,
    role,
    others,
    grid,
  });
  const what = { stranger: "none of these", bad: "bad", back: "not bad" }[role] ?? label;
  if (done && photos.length)
    notify(
      done.trouble?.[0] ?? `Labelled ${plural(photos.length, "photo")}: ${what}`,
      Boolean(done.trouble?.length),
    );
}
