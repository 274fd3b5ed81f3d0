import { type Expression, number, operation, parseExpression } from './expression.ts';
import { BeyondLimit, LIMITS, Unreadable } from './limits.ts';

type Matrix = Expression[][];

/** A matrix or array environment, in the braces that `clean` puts around it. The group is its body. */
const MATRIX =
  /(?:[([] ?)?\{\\begin\{(?:[pbB]?matrix|smallmatrix|array\} ?\{[lcr| ]*)\}(.*?)\\end\{\w+\}\}(?: ?[)\]])?/g;

function cellsOf(body: string): Matrix {
  const rows = body.split('⏎').filter((row) => row.trim());
  const cells = rows.map((row) => row.split('&').map((cell) => parseExpression(cell.trim())));
  if (cells.length === 0 || cells.some((row) => row.length !== cells[0]!.length))
    throw new Unreadable('a matrix is ragged');
  if (cells.flat().length > LIMITS.terms) throw new BeyondLimit(`it has over ${LIMITS.terms} terms`);
  return cells;
}

function product(a: Matrix, b: Matrix): Matrix {
  if (a[0]!.length !== b.length) throw new Unreadable('two matrices do not fit');
  const entry = (row: Expression[], column: number): Expression =>
    row.map((cell, k) => operation('multiply', cell, b[k]![column]!)).reduce((x, y) => operation('add', x, y));
  return a.map((row) => b[0]!.map((_, column) => entry(row, column)));
}

function sum(a: Matrix, b: Matrix): Matrix {
  if (a.length !== b.length || a[0]!.length !== b[0]!.length) throw new Unreadable('two matrices do not fit');
  return a.map((row, i) => row.map((cell, j) => operation('add', cell, b[i]![j]!)));
}

function coefficientOf(before: string): Expression {
  const text = before.replace(/\*$/, '');
  return text === '' ? number(1) : parseExpression(/^[-+]$/.test(text) ? `${text}1` : text);
}

/** A matrix, or a sum of multiples of matrices or of products of two; undefined if the text has none. */
export function parseMatrix(source: string): Matrix | undefined {
  const pieces = source.split(MATRIX).map((piece) => piece.trim());
  if (pieces.length === 1) return undefined;
  if (pieces.length > LIMITS.nesting) throw new BeyondLimit('it has too many matrices');
  // Only a transpose, ^T or ^\top, may follow the last matrix.
  const after = pieces.pop()!;
  if (after !== '' && !/^\^\{? ?(?:T|\\top) ?\}?$/.test(after))
    throw new Unreadable(`"${after.slice(0, 20)}" is not understood`);
  const matrices = pieces.filter((_, i) => i % 2 === 1).map(cellsOf);
  if (after) {
    const last = matrices.pop()!;
    matrices.push(last[0]!.map((_, column) => last.map((row) => row[column]!)));
  }
  const terms: Matrix[] = [];
  for (let i = 0; i < matrices.length; i++) {
    const before = pieces[2 * i]!;
    if (i > 0 && !/^[-+]/.test(before)) throw new Unreadable('this product of matrices is not understood');
    const coefficient = coefficientOf(before);
    const matrix = /^\*?$/.test(pieces[2 * i + 2] ?? '+') ? product(matrices[i]!, matrices[++i]!) : matrices[i]!;
    terms.push(before ? matrix.map((row) => row.map((cell) => operation('multiply', coefficient, cell))) : matrix);
  }
  return terms.reduce(sum);
}
