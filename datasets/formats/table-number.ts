/** The numbers in a table's answer column. How they are written is decided once, from the whole column. */
import { InputError } from '../../core/errors.ts';
import { RowError } from '../row.ts';

export interface NumberStyle {
  decimal: '.' | ',';
  /** Every answer has a fraction, as when pandas writes a column of floats, so `27.0` is only its way to write 27. */
  isPadded: boolean;
}

interface Answer {
  line: number;
  text: string;
}

/** Splits `-€1.234,5 kg` into its sign and currency, its digits and separators, and its exponent or unit. */
const numberParts = /^([-+−]?[$€£]? ?[-−]?)(\d[\d.,\s'’]*\d)((?:[eE][-+]?\d+)?\s?(?:[%€$£]|°?\p{L}{1,3}[²³]?)?)$/u;
/** `1234,5`, `1.234,5` or `1 234`. */
const withDecimalComma = /^(\d+|[1-9]\d{0,2}([.\s'’]\d{3})+)(,\d+)?$/;
/** `1234.5` or `1,234.5`. Digits may also be grouped as in India: `1,25,000`. */
const withDecimalPoint = /^(\d+|[1-9]\d{0,2}(,\d\d)*([,\s'’]\d{3})+)(\.\d+)?$/;
/** `1,2,3`, `1,-2` or `(1,2)`: a comma that separates numbers. */
const numberList = /\d,-\d|\d,\d+,\d|[([{]-?\d+,\d+[)\]}]/;

const digitsOf = (cell: string): string => numberParts.exec(cell.trim())?.[2] ?? '';

/** Whether the cell is a number with a separator in it, so that its value depends on the column's decimal mark. */
export const dependsOnStyle = (cell: string): boolean => /[.,\s'’]/.test(digitsOf(cell));

export function refuseDamagedAnswer(cell: string): void {
  const text = cell.trim();
  // Such as 1.23457E+15, which is how Excel saves a number of 12 digits or more.
  if (/^-?\d([.,]\d+)?E\+(1[1-9]|[2-9]\d)$/.test(text)) {
    throw new RowError(`a spreadsheet has rounded the answer to ${text}; format the column as text and save it again`);
  }
  // Such as ($12) or (1,234.5).
  if (/^\(([$€£]\d[\d,]*|[$€£]?(\d+|\d{1,3}(,\d{3})+)\.\d+)\)$/.test(text)) {
    throw new RowError(
      `the answer ${text} may be negative, as in accounts; write it with a minus sign, or no brackets`,
    );
  }
  if (/^#(N\/A|NAME\?|VALUE!|REF!|DIV\/0!|NUM!)$/.test(text)) {
    throw new RowError(`the answer is a spreadsheet's error, ${text}`);
  }
}

/** Whether the points of 1.250 may stand between thousands. */
function mayGroupByPoints(digits: string, delimiter: string | undefined): boolean {
  // Where the decimal mark is a comma, spreadsheets write semicolons and never commas between cells.
  if (delimiter === ',' || delimiter === ';') return delimiter === ';';
  // With tabs or bars, go by the digits: a fraction seldom ends in a zero, and never has two points.
  return /0$|\..*\./.test(digits);
}

/**
 * What one answer shows: a decimal comma (`2,5`), a decimal point (`2.5`), a list (`1,2,3`), or either mark (`1,125`).
 */
type Evidence = 'comma' | 'point' | 'list' | 'unclear';

function evidenceOf(text: string, delimiter: string | undefined): Evidence | undefined {
  const digits = digitsOf(text);
  const [fitsComma, fitsPoint] = [withDecimalComma.test(digits), withDecimalPoint.test(digits)];
  if (!fitsComma && !fitsPoint) return numberList.test(text) ? 'list' : undefined;
  if (digits.includes(',')) return fitsComma && fitsPoint ? 'unclear' : fitsComma ? 'comma' : 'point';
  if (!fitsComma) return 'point';
  return digits.includes('.') && mayGroupByPoints(digits, delimiter) ? 'unclear' : undefined;
}

/** Takes the first answer that gave each kind of evidence. */
function decimalMarkOf({ comma, point, list, unclear }: Partial<Record<Evidence, Answer>>): '.' | ',' {
  if (point && (!comma || list)) return '.';
  if (comma && !point && !list) return ',';
  const doubtful = comma ?? unclear;
  if (!doubtful) return '.';
  const other = comma && (point ?? list);
  const doubt = doubtful.text.includes(',') ? 'a decimal comma' : 'points between its thousands';
  const context = other
    ? `but line ${other.line} has ${other.text.slice(0, 40)}`
    : 'and no other answer shows the decimal mark';
  throw new InputError(
    `on line ${doubtful.line}, the answer ${doubtful.text} may have ${doubt}, ${context}. ` +
      'Set decimal to "," if it has, or to "." to keep it as it is.',
  );
}

/** Refuses a column that does not show its decimal mark, if the mark would change an answer. */
export async function numberStyleOf(
  answers: AsyncIterable<Answer>,
  delimiter: string | undefined,
  stated?: '.' | ',',
): Promise<NumberStyle> {
  const first: Partial<Record<Evidence, Answer>> = {};
  // A workbook stores numbers as numbers, so its text is as someone typed it.
  let isPadded = delimiter !== undefined;
  for await (const { line, text: cell } of answers) {
    const text = cell.trim();
    const evidence = evidenceOf(text, delimiter);
    if (evidence) first[evidence] ??= { line, text };
    // What pandas writes for a float: `27.0`, `1e-05`, `inf`, `nan` or nothing.
    isPadded &&= /^(-?\d+[.,]\d+|-?[\d.,]+e[-+]\d+|-?inf|nan|)$/i.test(text);
  }
  return { decimal: stated ?? decimalMarkOf(first), isPadded };
}

/** An answer with a point as its decimal mark, and otherwise as it was written. */
export function tableNumber(cell: string, { decimal, isPadded }: NumberStyle): string {
  const [, before, digits = '', after] = numberParts.exec(cell.trim()) ?? [];
  const hasCommaMark = decimal === ',' && withDecimalComma.test(digits);
  const text = hasCommaMark ? before + digits.replace(/[^\d,]/g, '').replace(',', '.') + after : cell;
  return isPadded ? text.replace(/^(\s*-?\d+)\.0+\s*$/, '$1') : text;
}
