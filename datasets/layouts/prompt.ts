import type { Message, Task } from '../../core/text/task.ts';
import { structured } from '../formats/json-value.ts';
import { isBlank, isEmpty, isRow, RowError, textOf } from '../row.ts';
import { ownVerifier } from './checks.ts';
import { type Choices, letterAt } from './choices.ts';
import { type Columns, placeholder } from './columns.ts';
import { conversationOf } from './conversation.ts';
import { countdownPrompt } from './countdown.ts';
import { plainTextOf, storedTurnsIn } from './messages.ts';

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
  if (!columns.nameOf('prompt') && ownVerifier(columns) === 'countdown') return countdownPrompt(columns)!;
  if (!columns.nameOf('prompt') && storedTurnsIn(columns.row))
    throw new RowError('the row is a single message; save each conversation as { "messages": [...] }');
  // These names are too common to stand in for a prompt column that is merely empty.
  if (!columns.nameOf('prompt') && !columns.choice.prompt)
    return (stringAt(columns, 'content') || stringAt(columns, 'description')).trim();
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

const MEDIA_COLUMNS = ['images', 'image', 'audios', 'audio', 'videos', 'video', 'imageurl', 'imagepath'];
const MEDIA_FILE = /^data:|\.(png|jpe?g|gif|webp|bmp|tiff?|wav|mp3|flac|ogg|mp4|webm|mov|avi)(\?.*)?$/i;

/** A question about a picture cannot be answered without it. A column named `image` may also name a container. */
function refuseMedia(columns: Columns, turns: readonly Message[]): void {
  const hasSlot = (): boolean => turns.some(({ content }) => /<(image|audio|video)\b/.test(content));
  const isMedia = (item: unknown): boolean => isRow(item) || MEDIA_FILE.test(textOf(item).slice(0, 2000));
  for (const key of MEDIA_COLUMNS) {
    const value = structured(columns.get(key));
    // With columns.prompt or a template, the user has said what the prompt is made of.
    const isLeftOut = columns.spec.columns?.prompt ?? columns.spec.template;
    if (!isEmpty(value) && (hasSlot() || (!isLeftOut && [value].flat().some(isMedia)))) {
      throw new RowError(`the row has ${key}, and only text can be trained on`);
    }
  }
}

/** The turns that the model is given, and those of them that SFT trains on. The prompt is empty if the row has none. */
export function promptOf(columns: Columns, choices: Choices | undefined): Pick<Task, 'prompt' | 'trainedTurns'> {
  const { template } = columns.spec;
  const { prompt: stored, questionAt, trainedTurns, tools } = conversationOf(columns);
  const turns = stored.map((turn, i) => ({ ...turn, ...(i === questionAt && { content: questionOf(columns) }) }));
  const last = turns.findLast(({ role }) => role === 'user');
  if (last && template) last.content = fillTemplate(template, columns, choices, last.content);
  else if (last?.content && questionAt !== undefined) last.content = withOptions(last.content, choices);
  const asked = questionAt === undefined ? turns.filter(({ role }) => !last || role === 'user') : [turns[questionAt]!];
  if (asked.every(({ role, content }) => role === 'system' || isBlank(content))) return { prompt: [] };
  refuseMedia(columns, turns);

  const system = plainTextOf(columns.find('system')).trim();
  const first = turns[0]!;
  if (system && first.role !== 'system') turns.unshift({ role: 'system', content: system });
  else if (!first.content.includes(system)) first.content = `${system}\n\n${first.content}`;
  // Some files spell out the list in the system prompt as well.
  const isListed = tools.every(
    ({ name }) =>
      turns[0]!.role === 'system' &&
      [`"${name}"`, `'${name}'`].some((quoted) => turns[0]!.content.includes(`: ${quoted}`)),
  );
  if (!isListed) turns[0]!.tools = tools;
  const shift = turns.length - stored.length;
  return {
    prompt: turns,
    ...(trainedTurns.length > 0 && { trainedTurns: trainedTurns.map((index) => index + shift) }),
  };
}

export function noPromptError(columns: Columns): RowError {
  const messages = columns.nameOf('messages');
  if (messages) return new RowError(`${messages} is not a list of { role, content } with a user's turn`);
  const name = columns.nameOf('prompt');
  if (name) return new RowError(`${name} is empty, or is neither text nor a list of { role, content }`);
  const { messages: usual = columns.choice.prompt } = columns.choice;
  if (usual) return new RowError(`the row has no ${usual}, as the file's other rows do`);
  return new RowError(`no prompt column is recognised among ${columns.list()}; set columns.prompt or template`);
}
