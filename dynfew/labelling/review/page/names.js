// How well a typed text fits a class's name.

const FIT = {
  same: 0,
  number: 1, // the class's number on the page
  begun: 2, // "Grape" for "Grapefruit": as likely a name of its own
  near: 3, // "grany" for "Granny-Smith", or several of its words
  akin: 4, // "Orange" for "Orange-Bell-Pepper", or "size 1" for "size 10"
  none: 5,
};

// Equal for two spellings of one name.
const folded = (text) =>
  text
    .normalize("NFKC")
    .replace(/[.,;:!?\s]+$/u, "")
    .replace(/[_\s]+|(?<=\p{L})-(?=\p{L})/gu, " ")
    .trim()
    .toLowerCase() || text.trim();

const wordsOf = (text) =>
  folded(text)
    .normalize("NFD")
    .replace(/[\u0300-\u036f]/g, "")
    .match(/[\p{L}\p{M}]+|\p{N}+/gu) ?? [];

// The edits that turn `a` into each beginning of `b`, by its length. Two swapped letters are one.
function edits(a, b) {
  const table = [...Array(a.length + 1)].map((_, i) =>
    [...Array(b.length + 1)].map((_, j) => i + j),
  );
  for (let i = 1; i <= a.length; i++) {
    for (let j = 1; j <= b.length; j++) {
      const isSwap = i > 1 && j > 1 && a[i - 1] === b[j - 2] && a[i - 2] === b[j - 1];
      table[i][j] = Math.min(
        table[i - 1][j] + 1,
        table[i][j - 1] + 1,
        table[i - 1][j - 1] + (a[i - 1] !== b[j - 1]),
        isSwap ? table[i - 2][j - 2] + 1 : Infinity,
      );
    }
  }
  return table[a.length];
}

// A short text is within one edit of too many beginnings, so it must be near the whole name.
function isSlip(typed, words) {
  if (typed.length < 4 || typed.length > 60) return false;
  const allowed = Math.max(1, Math.floor(typed.length / 5));
  return words.some((_, first) => {
    const found = edits(typed, words.slice(first).join(" ").slice(0, 72));
    return (typed.length > 4 ? Math.min(...found) : found.at(-1)) <= allowed;
  });
}

function fit(query, label) {
  if (folded(query) === folded(label)) return FIT.same;
  const [typed, words] = [wordsOf(query), wordsOf(label)];
  const isPart = folded(label).includes(folded(query));
  const begins = typed.length && typed.every((x) => words.some((word) => word.startsWith(x)));
  if (!begins && !isSlip(typed.join(" "), words)) return isPart ? FIT.akin : FIT.none;
  if (typed.some((x) => /\p{N}/u.test(x) && !words.includes(x))) return FIT.akin;
  if (typed.length > 1 || !begins || `${typed}` === `${words}`) return FIT.near;
  return words.includes(typed[0]) ? FIT.akin : FIT.begun;
}
