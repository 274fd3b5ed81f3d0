/** Multiple-choice rows: their options in any common layout, and the letter of the right one. */
import { InputError } from '../../core/errors.ts';
import { Random } from '../../core/random.ts';
import { structured } from '../formats/json-value.ts';
import { excerpt, isBlank, isRow, type Row, RowError, textOf } from '../row.ts';
import type { Columns } from './columns.ts';

export interface Choices {
  texts: string[];
  /** What the row calls each option, where it says. */
  labels?: string[];
  /** Set where the options themselves say which is right. */
  correct?: number;
}

export const letterAt = (position: number): string => String.fromCharCode(65 + position);

const clean = (value: unknown): string => textOf(value).trim();

/** Takes `A)`, `(B)` or `C.` off the options, if each has its own. */
function withoutLetters(texts: string[]): string[] {
  const marks = texts.map((text, i) => new RegExp(`^(\\(?${letterAt(i % 26)}\\s*[).:]\\s*)+`, 'i').exec(text)?.[0]);
  return marks.every(Boolean) ? texts.map((text, i) => text.slice(marks[i]!.length)) : texts;
}

function fromList(list: unknown[]): Choices | undefined {
  if (list.every(isRow)) {
    if (!list.every((option) => 'text' in option)) return undefined;
    return { texts: list.map(({ text }) => clean(text)), labels: list.map(({ label }) => clean(label)) };
  }
  const filled = list.slice(0, list.findLastIndex((option) => !isBlank(option)) + 1);
  return { texts: withoutLetters(filled.map(clean)) };
}

/**
 * `{ text, label }` as in ARC, `{ choices, labels }` as in TruthfulQA, `{ A: ..., B: ... }`, or each option's text with
 * a score of 0 or 1.
 */
function fromObject(object: Row): Choices | undefined {
  const { text, label, choices, labels } = object;
  if (Array.isArray(text) && Array.isArray(label)) return { texts: text.map(clean), labels: label.map(clean) };
  if (Array.isArray(choices) && Array.isArray(labels)) return shuffled(choices.map(clean), labels.indexOf(1));
  const entries = Object.entries(object).filter(([, option]) => !isBlank(option));
  if (
    entries.every(([name]) => /^([a-z]|\d)$/i.test(name)) &&
    !entries.every(([, score]) => score === 0 || score === 1)
  ) {
    entries.sort(([a], [b]) => (a < b ? -1 : 1));
    return { texts: entries.map(([, option]) => clean(option)), labels: entries.map(([name]) => name) };
  }
  const correct = entries.findIndex(([, score]) => score === 1);
  return correct < 0 ? undefined : shuffled(Object.keys(object), correct);
}

/** All options in one text: `a ) 38 , b ) 27 , c ) 30`. */
function fromText(text: string): Choices | undefined {
  const parts = text.trim().split(/(?:\s*[,;]\s+|\s+)(?=\(?[a-j] ?\))|\n+/i);
  const texts = withoutLetters(parts);
  return texts === parts ? undefined : { texts };
}

/**
 * In these layouts the right option comes first, so the options are shuffled. The seed is their texts, so the order
 * repeats.
 */
function shuffled(texts: string[], correct: number): Choices {
  const order = new Random('choices', ...texts).shuffled([...texts.keys()]);
  return { texts: order.map((i) => texts[i]!), correct: order.indexOf(correct) };
}

const letters = [...'abcdefghij'];
const numbers = [...'123456789'];
/** Ways to give each option a column: `a`, `b`, ...; `option_a`, ...; `choice1`, ... */
const columnFamilies = [
  ...['', 'option', 'choice', 'answer', 'op'].map((stem) => letters.map((letter) => stem + letter)),
  ...['option', 'choice', 'sol'].map((stem) => numbers.map((number) => stem + number)),
];
/** Columns that hold only the wrong options, such as `distractor1`. The answer column holds the right one. */
const wrongFamilies = ['incorrectanswer', 'distractor'].map((stem) => numbers.map((number) => stem + number));

function filledColumns(columns: Columns, families: string[][]): { keys: string[]; texts: string[] } | undefined {
  const keys = families.find(([first]) => !isBlank(columns.get(first!)));
  const texts = keys?.map((key) => clean(columns.get(key)));
  return keys && texts && { keys, texts: texts.slice(0, texts.findLastIndex(Boolean) + 1) };
}

function fromColumns(columns: Columns): Choices | undefined {
  const wrong = filledColumns(columns, wrongFamilies);
  if (wrong) return shuffled([clean(columns.find('answer')), ...wrong.texts], 0);
  const { keys, texts } = filledColumns(columns, columnFamilies) ?? {};
  if (!keys || !texts) return undefined;
  // Bare a, b and c are as likely to be a problem's numbers, unless the answer is one of those letters.
  if (keys[0] === 'a' && !/^\(?[a-j]\)?$/i.test(clean(columns.find('answer'))) && !columns.spec.choiceAnswer) {
    return undefined;
  }
  return keys[0] === 'option1' ? { texts, labels: numbers } : { texts };
}

function fromValue(value: unknown): Choices | undefined {
  if (Array.isArray(value)) return fromList(value);
  if (isRow(value)) return fromObject(value);
  return typeof value === 'string' ? fromText(value) : undefined;
}

/** The options of a multiple-choice row; undefined for any other row. */
export function choicesOf(columns: Columns): Choices | undefined {
  const question = columns.get('question');
  const listed = columns.find('choices') ?? (isRow(question) ? question.choices : undefined);
  const choices = listed === undefined ? fromColumns(columns) : fromValue(structured(listed));
  if (!choices || choices.texts.length < 2) return undefined;
  if (choices.texts.length > 26) throw new RowError('there are more than 26 options');
  return choices;
}

/**
 * A numeric answer may be an option's text, its label or its index. Where that is ambiguous, the user must set
 * `choiceAnswer`.
 */
function positionOfNumber(answer: unknown, { texts, labels }: Choices, columns: Columns): number {
  const text = clean(answer);
  const byText = texts.indexOf(text);
  const meaning = columns.spec.choiceAnswer;
  if (meaning) return meaning === 'text' ? byText : Number(text) - (meaning === 'from-1' ? 1 : 0);
  if (labels?.includes(text)) return labels.indexOf(text);
  const position = Number(text);
  const inRange = position < texts.length;
  const holdsPositions = typeof answer === 'number' || /label|index|idx/i.test(columns.nameOf('answer') ?? '');
  if (inRange && (holdsPositions || byText < 0 || byText === position)) return position;
  if (byText >= 0 && !inRange && !holdsPositions) return byText;
  if (byText < 0 && position > texts.length) return -1;
  // This fails the whole file and not just the row, since earlier rows may have been misread in the same way.
  throw new InputError(
    `the answer ${text} may be an option's text, or its position from 0 or from 1. Set choiceAnswer to text, from-0 or from-1.`,
  );
}

function positionOf(answer: unknown, choices: Choices, columns: Columns): number {
  const text = clean(answer);
  if (/^\d+$/.test(text)) return positionOfNumber(answer, choices, columns);
  if (columns.spec.choiceAnswer === 'text') return choices.texts.indexOf(text);
  // `B`, `(b)`, `B.` or `Option B`.
  const letter = /^(?:option )?\(?([a-z])[).]?$/i.exec(text)?.[1]?.toUpperCase();
  const byLetter = letter ? letter.charCodeAt(0) - 65 : -1;
  if (letter && choices.labels?.includes(letter)) return choices.labels.indexOf(letter);
  if (byLetter >= 0 && byLetter < choices.texts.length) return byLetter;
  const spellings = [text, text.replace(/^\(?[A-Z][).:]\s*/, '')];
  const exact = choices.texts.findIndex((option) => spellings.includes(option));
  return exact >= 0 ? exact : choices.texts.findIndex((option) => option.toLowerCase() === text.toLowerCase());
}

/** The letter of the option that an answer names by letter, label, position or text. */
export function letterOf(answer: unknown, choices: Choices, columns: Columns): string {
  const position = choices.correct ?? positionOf(answer, choices, columns);
  if (position >= 0 && position < choices.texts.length) return letterAt(position);
  throw new RowError(`the answer ${excerpt(clean(answer))} is none of the ${choices.texts.length} options`);
}
