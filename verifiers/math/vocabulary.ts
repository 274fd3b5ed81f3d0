/** Tells words from mathematics: names of functions, Greek letters, numbers in words, and the names of unknowns. */
const words = (list: string): string[] => list.split(/\s+/);

// biome-ignore format: a table
export const FUNCTIONS = [
  'sin', 'cos', 'tan', 'cot', 'sec', 'csc', 'arcsin', 'arccos', 'arctan', 'sinh', 'cosh', 'tanh',
  'exp', 'ln', 'log', 'lg', 'sqrt', 'cbrt', 'abs', 'floor', 'ceil', 'max', 'min', 'binomial',
] as const;
export type FunctionName = (typeof FUNCTIONS)[number];

/** In the order of the alphabet, and so of Unicode. */
export const GREEK = words(`alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi omicron pi rho
  varsigma sigma tau upsilon phi chi psi omega`).flatMap((name) => [name, name[0]!.toUpperCase() + name.slice(1)]);

/** A function or a Greek letter, perhaps run together with variables, as in `xsinx`. */
const MATH_NAMES = new RegExp(`^(?:[a-z]?(?:${[...FUNCTIONS, 'pi'].join('|')})[ixyz]?|${GREEK.join('|')})$`);

/** Whether a run of letters is a word, rather than a function or a product such as `abc` or `mgh`. */
export function isWord(letters: string): boolean {
  const bare = letters.replace('"', '');
  if (MATH_NAMES.test(bare)) return false;
  if (letters.startsWith('"') || /^(?:[Nn]o|or|is|to|[Ii]f|of|in)$/.test(bare)) return true;
  const ascending = [...bare].every((letter, i) => i === 0 || letter > bare[i - 1]!);
  if (bare.length === 3 && /^(?:[a-d]+[x-z]*|[x-z]+)$/.test(bare) && bare !== 'bad') return false;
  return (
    bare.length > 2 && /^[A-Z]?[a-z]+$/.test(bare) && /[aeiouy]/i.test(bare) && !(ascending && /^[a-f]+$/.test(bare))
  );
}

const SMALL = words(`zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
  sixteen seventeen eighteen nineteen`);
const TENS = words('twenty thirty forty fifty sixty seventy eighty ninety');
export const NUMBER_WORD = `(?:(?:${TENS.join('|')})(?:[- ](?:${SMALL.slice(1, 10).join('|')}))?|${SMALL.join('|')})\\b`;

/** The value of a match of NUMBER_WORD. */
export function numberOfWords(text: string): number {
  const values = text
    .toLowerCase()
    .split(/[- ]/)
    .map((word) => (TENS.includes(word) ? 20 + 10 * TENS.indexOf(word) : SMALL.indexOf(word)));
  return values.reduce((sum, value) => sum + value);
}

/**
 * The parts of `NAME`. An accent is a prefix such as `\angle` or `\vec`. A stem is `x`, `AB`, `dx`, `\theta`, `[ABC]`
 * or `|AB|`. One name is a stem with any accent, subscript, primes and arguments, such as `f_1'(x)`.
 */
const ACCENT = String.raw`(?:(?:m ?)?\\(?:angle|triangle|Delta|vec|overline|overrightarrow|hat|bar) ?)?`;
const STEM = String.raw`(?:\{?(?:[A-Z]+|d?[a-z])\}?|\\(?!pi|frac|sqrt|${FUNCTIONS.join('|')})[A-Za-z]+|\[[A-Z]+\]|\|[A-Za-z]+\|)`;
const ONE_NAME = String.raw`${ACCENT}${STEM}(?: ?_ ?(?:\{.{1,20}\}|\S))?'*(?:\^\{-1\})?(?: ?\([^()+]*\))?`;
/** One name, a ratio of two, or a tuple of variables such as `(x, y)`. */
const NAME = new RegExp(
  String.raw`^(?:${ONE_NAME}(?: ?[:/] ?${ONE_NAME})?|\\frac\{${ONE_NAME}\}\{${ONE_NAME}\}|\([a-z](?:_\w)?(?:, ?[a-z](?:_\w)?)+\))$`,
);

/** Whether the left side of an equation only names what was asked for: `x`, `f(x)`, `\angle ABC`, `AB:CD`, `Area`. */
export function isName(source: string): boolean {
  return NAME.test(source.replaceAll('"', '')) || (/^["A-Za-z ]+$/.test(source) && source.split(' ').some(isWord));
}
