import type { Message } from '../../core/task.ts';
import { isBlank, isRow, RowError, textOf } from '../row.ts';
import { ownVerifier } from './checks.ts';
import { type Choices, letterAt } from './choices.ts';
import { type Columns, placeholder } from './columns.ts';
import { conversationOf } from './messages.ts';

const joined = (parts: unknown[], separator: string): string =>
  parts
    .map((part) => textOf(part).trim())
    .filter(Boolean)
    .join(separator);

const stringAt = (columns: Columns, key: string): string => {
  const value = columns.get(key);
  return typeof value === 'string' ? textOf(value) : '';
};

function questionOf(columns: Columns): string {
  if (columns.spec.columns?.prompt) return joined([columns.find('prompt')].flat(), '\n\n');
  const found = columns.find('prompt', (value) => !Array.isArray(value) && (!isRow(value) || 'stem' in value));
  // These names are too common to stand in for a prompt column that is merely empty.
  if (!columns.nameOf('prompt')) return (stringAt(columns, 'content') || stringAt(columns, 'description')).trim();
  if (found === undefined) return '';
  const question = textOf(isRow(found) ? found.stem : found);
  // A function to complete ends in the newline or indentation that its body follows.
  const tests = columns.get('testlist');
  const isStub = found === columns.get('prompt') && !tests && ownVerifier(columns) === 'javascript';
  if (columns.get('entrypoint') !== undefined || isStub) return question;
  // Only the tests say what the function must be called.
  if (Array.isArray(tests)) {
    const shown = columns.spec.episode?.env === 'reveal' ? tests.slice(0, 1) : tests;
    return joined([question, `Your code should pass these tests:\n${shown.map(textOf).join('\n')}`], '\n\n');
  }
  if (found === columns.get('instruction')) {
    return joined([question, stringAt(columns, 'input') || stringAt(columns, 'context')], '\n\n');
  }
  const body = textOf(columns.find('body', (value) => typeof value === 'string')).trim();
  const isApart = found !== columns.get('prompt') && !question.includes(body);
  const whole = isApart ? joined([body, question], body === stringAt(columns, 'body').trim() ? ' ' : '\n\n') : question;
  return joined([whole, stringAt(columns, 'startercode')], '\n\n');
}

function withOptions(question: string, choices: Choices | undefined): string {
  if (!choices) return question;
  const isListed = /(^|\s)\(?A[).:]/.test(question) && choices.texts.every((text) => question.includes(text));
  return isListed && choices.correct === undefined ? question : `${question}\n\n${listOptions(choices)}`;
}

const listOptions = ({ texts }: Choices): string => texts.map((text, i) => `${letterAt(i)}. ${text}`).join('\n');

function fillTemplate(template: string, columns: Columns, choices: Choices | undefined, usual: string): string {
  const names = [...template.matchAll(placeholder)].map((match) => match[1]!);
  const placesOptions = names.includes('choices') || names.includes('options');
  const text = template.replace(placeholder, (_, name: string) => {
    if (choices && (name === 'choices' || name === 'options')) return listOptions(choices);
    return name === 'prompt' && usual ? usual : textOf(columns.at(name));
  });
  return placesOptions ? text : withOptions(text, choices);
}

/** The turns that the model is given. Empty if the row has none. */
export function promptOf(columns: Columns, choices: Choices | undefined): Message[] {
  const { template } = columns.spec;
  const conversation = conversationOf(columns)?.prompt;
  const turns = conversation ?? [{ role: 'user', content: questionOf(columns) }];
  const last = turns.findLast(({ role }) => role === 'user');
  if (last && template) last.content = fillTemplate(template, columns, choices, last.content);
  else if (last?.content && !conversation) last.content = withOptions(last.content, choices);
  if (turns.every(({ role, content }) => role === 'system' || isBlank(content))) return [];
  const system = textOf(columns.find('system', (value) => typeof value === 'string')).trim();
  return system && turns[0]!.role !== 'system' ? [{ role: 'system', content: system }, ...turns] : turns;
}

export function noPromptError(columns: Columns): RowError {
  const messages = columns.nameOf('messages');
  if (messages) return new RowError(`${messages} is not a list of { role, content } with a user's turn`);
  const name = columns.nameOf('prompt');
  if (name) return new RowError(`${name} is empty, or is neither text nor a list of { role, content }`);
  return new RowError(`no prompt column is recognised among ${columns.list()}; set columns.prompt or template`);
}
