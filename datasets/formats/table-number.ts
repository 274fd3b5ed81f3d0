import { InputError } from '../../core/errors.ts';
import { RowError } from '../row.ts';

const withDecimalComma = /^-?(\d+|\d{1,3}([. \u00A0\u202F]\d{3})+)(,\d+)?([eE][-+]?\d+)?$/;
/** 1.250 or 1.234.567. A decimal seldom ends in a zero. */
const withThousandsPoints = /^-?[1-9]\d{0,2}(\.\d\d0|(\.\d{3}){2,})$/;

/** An answer cell, less what a spreadsheet did to it. */
export function tableNumber(cell: string, delimiter: string, decimal?: '.' | ','): string {
  let text = cell.trim();
  if (/^-?\d([.,]\d+)?E\+(1[1-9]|[2-9]\d)$/.test(text)) {
    throw new RowError(`a spreadsheet has rounded the answer to ${text}; format the column as text and save it again`);
  }
  if (/^#(N\/A|NAME\?|VALUE!|REF!|DIV\/0!|NUM!)$/.test(text)) {
    throw new RowError(`the answer is a spreadsheet's error, ${text}`);
  }
  if (decimal === ',' && withDecimalComma.test(text)) text = text.replace(/[.\s]/g, '').replace(',', '.');
  // Spreadsheets use semicolons where the comma is the decimal mark, so here a comma may mean either.
  if (decimal === undefined && delimiter === ';' && text.includes(',') && withDecimalComma.test(text)) {
    throw new InputError(
      `the answer ${text} may have a decimal comma. Set decimal to "," if it has, or to "." to keep it as it is.`,
    );
  }
  if (decimal === undefined && delimiter === ';' && withThousandsPoints.test(text)) {
    throw new InputError(
      `the answer ${text} may have points between its thousands. Set decimal to "," if it has, or else to ".".`,
    );
  }
  return /^-?\d+\.0+$/.test(text) ? text.slice(0, text.indexOf('.')) : text;
}
