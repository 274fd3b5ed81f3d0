/** Normalises an answer's LaTeX and Unicode, so that the parser meets one spelling of each thing. */
import { closingBrace } from '../../core/text/extract.ts';
import { GREEK } from './vocabulary.ts';

const TEXT_COMMAND = /\\(?:text(?:bf|it|rm|sf|tt|normal|up)?|mbox|hbox|mathrm|operatorname|emph)\s*\{/g;
const SUPERSCRIPTS = /[⁰¹²³⁴-⁹⁻⁺ⁿ]+/g;

function greekCommand(letter: string): string {
  const lower = letter.toLowerCase();
  return `\\${GREEK[2 * (lower.charCodeAt(0) - 'α'.charCodeAt(0)) + Number(letter !== lower)]} `;
}

/**
 * Unwraps `\text{...}`, and puts `"` before each word in it, so that the parser can tell the metre in `5\text{m}` from
 * a variable.
 */
function markWords(text: string): string {
  let result = '';
  let from = 0;
  for (const match of text.matchAll(TEXT_COMMAND)) {
    if (match.index < from) continue;
    const open = match.index + match[0].length - 1;
    const close = closingBrace(text, open);
    if (close < 0) break;
    const inside = text.slice(open + 1, close);
    const marked = inside.replace(/(?<![\\A-Za-z\d])(?!(?:and|or|e|i)\b)[A-Za-z]+/g, '"$&');
    const before = text.slice(from, match.index);
    result += before.endsWith('_') ? `${before}{${inside}}` : `${before} ${marked} `;
    from = close + 1;
  }
  return result + text.slice(from);
}

/**
 * Drops the commas of `1,234` and of the Indian `1,25,000`. Inside brackets commas separate items, so `(1,234)` stays a
 * pair.
 */
function joinThousands(text: string): string {
  let depth = 0;
  return text.replace(/[([]|\\\{|[)\]]|\\\}|(?<![\d.]|\d,)[1-9]\d{0,2}(?:,\d{2})*(?:,\d{3})+(?!,?\d)/g, (match) => {
    if (/^\d/.test(match))
      return depth > 0 || /,\d\d,.*,\d{3},|,\d{3},\d\d,/.test(match) ? match : match.replaceAll(',', '');
    depth += /[([{]/.test(match) ? 1 : -1;
    return match;
  });
}

type Rewrite = [RegExp, string];

/** The spellings of each symbol, and the one that replaces them. */
const SYMBOLS: Rewrite[] = [
  [/[−–—‐‑]/g, '-'],
  [/\\(?:times|cdot|ast)(?![a-z])|[×·⋅∗]/g, '*'],
  [/\\div(?![a-z])|[÷⁄]/g, '/'],
  [/\\(?:leq?|leqslant|leqq)(?![a-z])|<=|⩽/g, '≤'],
  [/\\(?:geq?|geqslant|geqq)(?![a-z])|>=|⩾/g, '≥'],
  [/\\lt(?![a-z])/g, '<'],
  [/\\gt(?![a-z])/g, '>'],
  [/\\neq?(?![a-z])|\\not ?=|(?<= )!=/g, '≠'],
  [/\\(?:approx|simeq)(?![a-z])/g, '≈'],
  [/\\infty|"?\b(?:[iI]nfinity|inf|oo)\b/g, '∞'],
  [/\\in(?![a-z])/g, '∈'],
  [/\\(?:big)?cup(?![a-z])|(?<=[)\]] ?)U(?= ?[([])/g, '∪'],
  [/\\(?:setminus|backslash)/g, '∖'],
  [/\\pm(?![a-z])|\+\/-/g, '±'],
  [/\\mp(?![a-z])/g, '∓'],
  [/\\(?:emptyset|varnothing)|\\\{ ?\\\}/g, '∅'],
  [/\\(?:[lr]?vert|mid)(?![a-z])/g, '|'],
  [/\\lbrace/g, '\\{'],
  [/\\rbrace/g, '\\}'],
  [/\\lbrack/g, '['],
  [/\\rbrack/g, ']'],
  [/\\langle|⟨/g, '('],
  [/\\rangle|⟩/g, ')'],
  [/⌊/g, '\\lfloor '],
  [/⌋/g, '\\rfloor '],
  [/⌈/g, '\\lceil '],
  [/⌉/g, '\\rceil '],
  [/√/g, '\\sqrt '],
  [/∛/g, '\\cbrt '],
  [/\\lor|\\vee|或者?/g, ' or '],
  [/\^ ?\{ ?\\prime ?\\prime ?\}/g, "''"],
  [/\^ ?(?:\{ ?\\prime ?\}|\\prime)/g, "'"],
  [/(?:\{\})?\^ ?(?:\\circ|\{ ?\\circ ?\}|∘|°|\{°\})|\\(?:text)?degree|\\circ(?![a-z])/g, '°'],
  [/\\%/g, '%'],
  [/\\equiv/g, '='],
  [/\\(?:begin|end)\{(?:cases|aligned|align\*?|gathered|equation\*?)\}|&(?= ?=)/g, ''],
  // Braces keep the rows and cells of a matrix from being split as a list.
  [/\\begin(?=\{)/g, '{$&'],
  [/\\end\{\w+\}/g, '$&}'],
  [/\\[dtc]frac|\\nicefrac/g, '\\frac'],
  [/\\[dt]binom/g, '\\binom'],
  [/\\var(?=epsilon|phi|theta)/g, '\\'],
  [/\b(?:np|numpy|math|sympy)\./g, ''],
  [/\*\*/g, '^'],
  [/^ ?"?(?:[Aa]bout|[Aa]pproximately|[Ee]xactly|Rs\.?|USD) /, ''],
];

/** Markup that does not change the value. */
const LAYOUT: Rewrite[] = [
  // LaTeX's separators of thousands: 1,\!000, 1{,}000 and 1\,000.
  [/(?<=\d)(?:,\\! ?|\{ ?, ?\} ?|,?\\[,;:] ?|\\ )(?=\d{3}(?!\d))/g, ''],
  // Any other {,} is a decimal comma.
  [/(?<=\d)\{,\}(?=\d)/g, '.'],
  [/\\(?:left|right)(?:\.|(?![a-z]))|\\[bB]igg?[lr]?(?![a-z])|\\(?:display|text)style|\\limits|\\!/g, ''],
  [/\\(?:boxed|fbox|underline|mathbf|mathit|mathsf|boldsymbol|bm|bf|rm)(?![a-z])/g, ''],
  [/\\(?:text)?color\{\w+\}/g, ''],
  [/\\?\$|\\[()[\]]|[£€¥₹]|\\(?:pounds|euro|textdollar)/g, ''],
  [/\\[,;: ]|\\q?quad|~|\\hspace\{[^{}]*\}/g, ' '],
];

const rewritten = (text: string, rewrites: Rewrite[]): string =>
  rewrites.reduce((result, [pattern, replacement]) => result.replace(pattern, replacement), text);

function fromUnicode(text: string): string {
  return text
    .replace(SUPERSCRIPTS, '^{$&}')
    .replace(/[₀-₉]+/g, '_{$&}')
    .replace(/[¼-¾⅐-⅞]/g, (part) => `\\frac{${part.normalize('NFKC').replace('⁄', '}{')}}`)
    .replaceAll('ℝ', '\\mathbb{R}')
    .replaceAll('º', '°')
    .replace(/[\u200b-\u200d\ufeff“”]/g, '')
    .normalize('NFKC')
    .replace(/[α-ωΑ-ΡΣ-Ω]/g, greekCommand);
}

/** One spelling for each symbol, without layout, delimiters or a final stop. `⏎` ends a row of a matrix. */
export function clean(source: string): string {
  let text = source.replace(/\s+/g, ' ').replaceAll('"', '').trim();
  if (/^-?\d+$/.test(text)) return text;
  text = text.replace(/^(\*\*|`|__)(.+)\1\.?$/, '$2');
  if (/[^ -~]/.test(text)) text = fromUnicode(text);
  // Outside a matrix, a doubled backslash is left over from JSON escaping.
  if (!/(?<!\\)\\begin/.test(text)) text = text.replace(/\\\\(?=[A-Za-z\\])/g, '\\');
  text = text.replace(/\\\\(?:\[\d+[a-z]{2}\])?/g, '⏎');
  text = rewritten(markWords(rewritten(text, LAYOUT)), SYMBOLS).replace(/ +/g, ' ');
  // 1 000 000 is one number.
  text = text.replace(/(?<![\d.] ?)[1-9]\d{0,2}(?: \d{3})+(?![\d/])/g, (groups) => groups.replaceAll(' ', ''));
  return joinThousands(text.trim().replace(/(?<!\.) ?[.,;。\\]$/, ''));
}

/** For answers that are compared as text. */
export function plainText(cleaned: string): string {
  return cleaned.replaceAll('"', '').replace(/(?<!\d) | (?!\d)/g, '');
}
