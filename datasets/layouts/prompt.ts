/**
 * Builds a task's prompt from its row: the question, its context and options, the template, the system prompt and
 * tools.
 */
import type { Message, Task } from '../../core/text/task.ts';
import { structured } from '../formats/json-value.ts';
import { isBlank, isEmpty, isRow, RowError, textOf } from '../row.ts';
import { verifierInRow } from './checks.ts';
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
  if (!columns.nameOf('prompt') && verifierInRow(columns) === 'countdown') return countdownPrompt(columns)!;
  if (!columns.nameOf('prompt') && storedTurnsIn(columns.row))
    throw new RowError('the row is a single message; save each conversation as { "messages": [...] }');
  // `content` and `description` are a last resort: they are used only if the file has no prompt column at all.
  if (!columns.nameOf('prompt') && !columns.choice.prompt)
    return (stringAt(columns, 'content') || stringAt(columns, 'description')).trim();
  if (found === undefined) return '';
  const question = textOf(isRow(found) ? found.stem : found);
  // A function stub is returned untrimmed, since the model continues from its last newline or indentation.
  const tests = columns.get('testlist');
  const isStub = found === columns.get('prompt') && !tests && verifierInRow(columns) === 'javascript';
  if (columns.get('entrypoint') !== undefined || isStub) return question;
  // As in MBPP, the tests are shown because nothing else gives the function's name.
  if (Array.isArray(tests)) {
    const shown = columns.spec.episode?.env === 'reveal' ? tests.slice(0, 1) : tests;
    return joined([question, `Your code should pass these tests:\n${shown.map(textOf).join('\n')}`], '\n\n');
  }
  if (found === columns.get('instruction')) {
    return joined([question, stringAt(columns, 'input') || stringAt(columns, 'context')], '\n\n');
  }
  const body = textOf(columns.find('body', (value) => typeof value === 'string')).trim();
  const isBodySeparate = found !== columns.get('prompt') && !question.includes(body);
  const whole = isBodySeparate
    ? joined([body, question], body === stringAt(columns, 'body').trim() ? ' ' : '\n\n')
    : question;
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
/** A data URL, or a name or URL that ends in a media extension. */
const MEDIA_FILE = /^data:|\.(png|jpe?g|gif|webp|bmp|tiff?|wav|mp3|flac|ogg|mp4|webm|mov|avi)(\?.*)?$/i;

/**
 * A question about a picture cannot be answered without it. A column named `image` may also name a Docker image, so it
 * counts only if it holds a media file or the prompt has an `<image>` placeholder.
 */
function refuseMedia(columns: Columns, turns: readonly Message[]): void {
  const hasPlaceholder = (): boolean => turns.some(({ content }) => /<(image|audio|video)\b/.test(content));
  const isMedia = (item: unknown): boolean => isRow(item) || MEDIA_FILE.test(textOf(item).slice(0, 2000));
  for (const key of MEDIA_COLUMNS) {
    const value = structured(columns.get(key));
    // With columns.prompt or a template, the user has said what the prompt is made of.
    const isPromptStated = columns.spec.columns?.prompt ?? columns.spec.template;
    if (!isEmpty(value) && (hasPlaceholder() || (!isPromptStated && [value].flat().some(isMedia)))) {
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
  // If the system prompt already lists every tool, as in `"name": "tide"`, the template must not list them again.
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
