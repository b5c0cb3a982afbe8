// The keyboard. Whatever can begin a name goes to the search, so no shortcut is a letter or a digit.

const STUTTER_MS = 400;
let enteredAt = -Infinity;

// Enter, pressed again at once, would act on a dialog, grid or photo that has only just come.
function isStutter({ key, target, timeStamp }) {
  const isAgain = key === "Enter" && timeStamp - enteredAt < STUTTER_MS;
  enteredAt = key === "Enter" ? timeStamp : -Infinity;
  return isAgain && !target.matches("input, textarea");
}

// AltGr counts as Ctrl and Alt. An accent's key, and an input method's, have names of their own.
const isTyping = ({ key, ctrlKey, altKey, metaKey }) =>
  /^(\S|Dead|Process)$/u.test(key) && !metaKey && (!ctrlKey || altKey);

const searchField = () =>
  [...document.querySelectorAll(`${state.dialog ? "dialog" : "main"} form input`)].at(-1);

function shortcut({ key, ctrlKey, metaKey, altKey, shiftKey }) {
  if (state.dialog || altKey) return null;
  if (ctrlKey || metaKey) return { z: shiftKey ? redo : undoOwn, y: redo }[key.toLowerCase()];
  return TABS[tabNow()].keys?.(key);
}

document.onkeydown = (event) => {
  const { key, target } = event;
  if (!state.server?.has_begun || event.isComposing) return;
  if (isStutter(event)) return event.preventDefault();
  if (key === "Escape" && !state.dialog) return (target.blur?.(), set({ query: "", filter: "" }));
  if (target.id === "budget" && !(isTyping(event) && /[^\d.,]/.test(key))) return;
  const isInField = target.matches("form input");
  if (isTyping(event) || (key === " " && state.query && !state.dialog)) {
    if (!searchField() && !state.dialog) TABS[tabNow()].type?.(event);
    // The browser itself then puts the character into the field.
    return void (isInField || searchField()?.focus());
  }
  // A button that was reached by the keyboard keeps its own keys.
  if (["Enter", " "].includes(key) && target.matches("button:focus-visible, summary")) return;
  const field = isInField ? target : searchField();
  const hasText = isInField ? field.value : state.query;
  const isSearching = field && (hasText || (key === "Enter" && state.arrowed !== null));
  let action = !isSearching && shortcut(event);
  if (key === "Enter" && isSearching) action = () => field.form.requestSubmit();
  if (/^Arrow(Up|Down)$/.test(key) && field?.onarrow) action = () => field.onarrow(key);
  if (!action) return;
  event.preventDefault();
  if (!event.repeat || /Up|Down/.test(key)) action();
};
