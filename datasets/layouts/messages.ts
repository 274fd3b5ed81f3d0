/** The one reader of stored turns, in any chat layout. What a Message cannot hold is a RowError, and is never skipped. */
import { stringifyExactly } from '../../core/text/exact-number.ts';
import type { Message } from '../../core/text/task.ts';
import { leadingReasoning, withReasoning } from '../../core/text/thinking.ts';
import type { ToolCall } from '../../core/text/transcript.ts';
import { structured, withExactNumbers } from '../formats/json-value.ts';
import { excerpt, field, isBlank, isEmpty, isRow, keys, type Row, RowError, textOf } from '../row.ts';
import { truthOf } from './rating.ts';
import { callsOf, insideTags, toolListIn } from './tool-use.ts';

export interface StoredTurn extends Message {
  /** Set where the file says whether the turn is to be trained on. */
  trained?: boolean;
  /** For a tool's result: the id of the call that it answers, or else the name of the tool. */
  resultOf?: string;
}

const named = (role: string, names: string): [string, string][] => names.split(' ').map((name) => [name, role]);

/**
 * Each name that files give a speaker, with its role. The role `call` is an assistant's turn whose text is its tool
 * calls.
 */
const roles = new Map([
  ...named('system', 'system developer'),
  ...named('user', 'user human prompter'),
  ...named('assistant', 'assistant gpt model bot ai chatbot chatgpt bard bing agent'),
  ...named('call', 'functioncall toolcall toolcalls'),
  ...named('tool', 'tool function functionresponse toolresponse toolresult observation ipython environment'),
]);

const SPEAKER_KEYS = ['role', 'from', 'speaker', 'author'];
const CONTENT_KEYS = ['content', 'value', 'text', 'parts', 'message'];
const REASONING_KEYS = keys('reasoning_content reasoning thinking thought thinking_blocks reasoning_details tool_plan');
const CALL_KEYS = keys('tool_calls tool_call function_call function_calls');
const MEDIA_KEYS = ['images', 'image', 'imageurl', 'audio', 'audios', 'videos', 'video', 'attachments'];
const TEXT_TYPES = [
  '',
  'text',
  'input_text',
  'output_text',
  'summary_text',
  'reasoning_text',
  'reasoning.text',
  'refusal',
];

/** Keys whose true value means "train on this turn". */
const TRAINED_KEYS = ['weight', 'loss', 'train', 'training', 'lossmask', 'steplossmask', 'lossweight', 'lossscale'];
const MASKED_KEYS = ['masked', 'mask'];

/** Whether a turn, or a part of one, says that it is trained on. */
function trainedFlag(turn: Row): boolean | undefined {
  if (!isEmpty(field(turn, 'traindetail')))
    throw new RowError('train_detail masks part of a turn, and only whole turns can be masked');
  const flags = [...TRAINED_KEYS, ...MASKED_KEYS].flatMap((key) => {
    const value = field(turn, key);
    if (isBlank(value)) return [];
    const flag = /^(true|1(\.0*)?)$/i.test(textOf(value));
    if (flag || /^(false|0(\.0*)?)$/i.test(textOf(value))) return flag !== MASKED_KEYS.includes(key);
    throw new RowError(`a turn's ${key} is ${excerpt(textOf(value))}, and a turn is either trained (1) or masked (0)`);
  });
  const rating = truthOf(field(turn, 'label'));
  if (rating !== undefined) flags.push(rating);
  return flags.length > 0 ? flags.every(Boolean) : undefined;
}

/** What a turn's content holds. */
interface Content {
  texts: string[];
  reasoning: string[];
  calls: ToolCall[];
  results: StoredTurn[];
  flags: (boolean | undefined)[];
}

const isPart = (value: unknown): value is Row =>
  isRow(value) &&
  (typeof value.text === 'string' ||
    (typeof value.type === 'string' && /text|image|audio|video|file|document/.test(value.type)));

/** A tool may return data, which is shown as JSON, or a list of parts. */
function resultText(value: unknown): string {
  const parts = Array.isArray(value) ? value : [];
  const isText = (part: unknown): boolean =>
    isPart(part) && (typeof part.type === 'string' || Object.keys(part).length === 1);
  if (parts.length > 0 && parts.every(isText)) return contentOf(parts).texts.join('\n');
  return value && typeof value === 'object' ? stringifyExactly(withExactNumbers(value)) : textOf(value);
}

function resultOf(stored: Row, content: unknown): StoredTurn {
  const id = textOf(field(stored, 'toolcallid', 'tooluseid', 'callid', 'name'));
  return { role: 'tool', content: resultText(content), ...(id && { resultOf: id }) };
}

/** Adds one item of a message's list of parts to `content`: text, reasoning, a tool call or a tool's result. */
function addPart(part: unknown, content: Content): void {
  if (typeof part === 'string') {
    content.texts.push(textOf(part));
    return;
  }
  if (!isRow(part)) throw new RowError('a message holds something other than text');
  const type = textOf(part.type);
  const call = ['tool_use', 'tool_call', 'function_call'].includes(type)
    ? part
    : field(part, 'functioncall', 'tooluse');
  const result = ['tool_result', 'function_call_output'].includes(type)
    ? part
    : field(part, 'functionresponse', 'toolresult');
  const text = field(part, 'text', 'value', 'content', 'thinking', 'reasoning', 'refusal', 'summary');
  const isReasoning = type === 'thinking' || type === 'reasoning' || part.thought === true;
  if (isRow(result)) {
    content.results.push(resultOf(result, field(result, 'content', 'output', 'response')));
    return;
  }
  // Bedrock nests it as { reasoningContent: { reasoningText: { text } } }.
  const wrapped = isRow(part.reasoningContent) ? part.reasoningContent.reasoningText : undefined;
  if (call !== undefined) content.calls.push(...callsOf(call));
  else if (isPart(wrapped)) content.reasoning.push(textOf(wrapped.text));
  else if (isReasoning && !isEmpty(text)) content.reasoning.push(contentOf(text).texts.join('\n\n'));
  else if (TEXT_TYPES.includes(type) && typeof text === 'string') content.texts.push(textOf(text));
  else
    throw new RowError(
      `a message holds something other than text: a part of the type ${excerpt(type || Object.keys(part).join(', '))}`,
    );
  content.flags.push(trainedFlag(part));
}

function contentOf(value: unknown): Content {
  const content: Content = { texts: [], reasoning: [], calls: [], results: [], flags: [] };
  const parts = isRow(value) && Array.isArray(value.parts) ? value.parts : value;
  if (Array.isArray(parts) || isPart(parts)) for (const part of [parts].flat()) addPart(part, content);
  else if (!isBlank(value) || typeof value === 'string') content.texts.push(textOf(value));
  return content;
}

/** Text, or a list of parts that are all text, as a system prompt may be. */
export const plainTextOf = (value: unknown): string => contentOf(value).texts.join('');

/** API gateways offer several keys for the same reasoning or calls, and fill only some of them. */
const firstFilled = (stored: Row, names: readonly string[]): unknown =>
  names.map((key) => field(stored, key)).find((value) => !isEmpty(value) && typeof value !== 'boolean');

function reasoningBeside(stored: Row): string {
  const { texts, reasoning } = contentOf(firstFilled(stored, REASONING_KEYS));
  return [...texts, ...reasoning].join('\n\n');
}

function assistantTurn(stored: Row, { texts, reasoning, calls, flags }: Content): StoredTurn {
  const written = texts.join('') || textOf(stored.refusal);
  // gpt-oss's own format has reasoning as a message on the analysis channel.
  const text = stored.channel === 'analysis' ? withReasoning(written, '') : written;
  const thought = [...new Set([reasoningBeside(stored), ...reasoning].map((piece) => piece.trim()))];
  const inline = leadingReasoning(text);
  // Some files keep the reasoning both in the text and beside it.
  const beside = thought.filter((piece) => piece && piece !== inline?.reasoning);
  const all = [...calls, ...callsOf(firstFilled(stored, CALL_KEYS))];
  if (flags.includes(false) && flags.some((flag) => flag !== false)) {
    throw new RowError('part of a turn is masked, and only whole turns can be masked');
  }
  const trained = flags.includes(false) ? false : trainedFlag(stored);
  const joined = [...beside, inline?.reasoning ?? ''].filter(Boolean).join('\n\n');
  return {
    role: 'assistant',
    content: beside.length > 0 ? withReasoning(joined, inline?.reply ?? text) : text,
    ...(all.length > 0 && { calls: all }),
    ...(trained !== undefined && { trained }),
  };
}

/** xtuner and some `history` columns keep a question and its answer in one object. */
const EXCHANGES = [
  ['input', 'output'],
  ['user', 'assistant'],
  ['human', 'assistant'],
  ['user', 'bot'],
  ['question', 'answer'],
  ['query', 'response'],
  ['prompt', 'response'],
] as const;
const exchangeKeys = (stored: Row): readonly [string, string] | undefined =>
  EXCHANGES.find((keys) => keys.every((key) => field(stored, key) !== undefined));

/** In OpenAI's Responses API these are items of their own, with no role. */
const isItem = (stored: Row): boolean =>
  ['function_call', 'function_call_output', 'reasoning'].includes(textOf(stored.type));

/** LangChain keeps the role in `type`. */
const speakerOf = (stored: Row): unknown =>
  field(stored, ...SPEAKER_KEYS) ?? (roles.has(textOf(stored.type)) && 'content' in stored ? stored.type : undefined);
const hasSpeaker = (stored: Row): boolean => typeof speakerOf(stored) === 'string';

/** One stored item as turns. It may give several: a question with its answer, or several tool results. */
function turnsOf(stored: unknown): StoredTurn[] {
  const pair = (question: unknown, answer: unknown): StoredTurn[] =>
    [
      { role: 'user', content: question },
      { role: 'assistant', content: answer },
    ].flatMap(turnsOf);
  if (Array.isArray(stored) && stored.length === 2 && !stored.some(isRow)) return pair(stored[0], stored[1]);
  if (isRow(stored) && !hasSpeaker(stored)) {
    const keys = exchangeKeys(stored);
    const system = isBlank(field(stored, 'system'))
      ? []
      : [{ role: 'system', content: plainTextOf(field(stored, 'system')) }];
    if (keys) return [...system, ...pair(field(stored, keys[0]), field(stored, keys[1]))];
    if (isItem(stored))
      return turnsOf({ role: stored.type === 'function_call_output' ? 'user' : 'assistant', content: [stored] });
  }
  if (!isRow(stored) || !hasSpeaker(stored)) throw new RowError('a turn of the conversation is not { role, content }');

  const speaker = textOf(speakerOf(stored));
  const role = roles.get(speaker.toLowerCase().replace(/[\s_-]/g, ''));
  if (!role) throw new RowError(`the role ${excerpt(speaker)} is none of system, user, assistant and tool`);
  if (!['', 'all', 'assistant'].includes(textOf(stored.recipient)))
    throw new RowError(`a turn is addressed to ${excerpt(textOf(stored.recipient))}; write it with tool_calls`);
  const media = MEDIA_KEYS.find((key) => !isEmpty(field(stored, key)));
  if (media) throw new RowError(`a message holds something other than text: ${media}`);
  const value = field(stored, ...CONTENT_KEYS);
  if (role === 'call') {
    const { reasoning, reply = value } = (typeof value === 'string' && leadingReasoning(value)) || {};
    return [assistantTurn(stored, { ...contentOf(undefined), reasoning: [reasoning ?? ''], calls: callsOf(reply) })];
  }
  if (role === 'tool') {
    const tagged = typeof value === 'string' ? insideTags(value, 'tool_response') : undefined;
    return (tagged ?? [value]).map((content) => resultOf(stored, content));
  }
  const content = contentOf(value);
  const { texts, reasoning, calls, results } = content;
  const turn = role === 'assistant' ? assistantTurn(stored, content) : { role, content: texts.join('') };
  const actsAsAssistant = calls.length + reasoning.length > 0 || firstFilled(stored, CALL_KEYS) !== undefined;
  if (role === 'assistant' ? results.length > 0 : actsAsAssistant) {
    throw new RowError(`a turn of the role ${role} holds a part that belongs to another role`);
  }
  const hasKey = Object.keys(stored).some((key) => CONTENT_KEYS.includes(key.toLowerCase()));
  if (!hasKey && !turn.content && !('calls' in turn))
    throw new RowError(`a turn has no content, only ${Object.keys(stored).join(', ')}`);
  const tools = toolListIn(firstFilled(stored, ['tools', 'functions']));
  // Anthropic and Gemini send results as parts of a user's turn.
  if (results.length > 0 && isBlank(turn.content)) return results;
  return [...results, tools.length > 0 ? { ...turn, tools } : turn];
}

/** Several layouts store a turn's reasoning, its text and each of its calls as items of their own. */
function joinPieces(turns: StoredTurn[]): StoredTurn[] {
  const joined: StoredTurn[] = [];
  for (const turn of turns) {
    const last = joined.at(-1);
    const onlyReasons = last && !last.calls && leadingReasoning(last.content)?.reply === '';
    const continues =
      last?.role === 'assistant' && turn.role === 'assistant' && (onlyReasons || (turn.calls && !turn.content));
    if (!continues) {
      joined.push(turn);
      continue;
    }
    last.content += turn.content;
    if (turn.calls) last.calls = [...(last.calls ?? []), ...turn.calls];
    if (turn.trained !== undefined && last.trained !== false) last.trained = turn.trained;
  }
  return joined;
}

/** Puts tool results in the order of their calls. Most chat templates write no ids, so only the order pairs them. */
function sortResults(turns: StoredTurn[]): StoredTurn[] {
  for (const [at, { calls = [] }] of turns.entries()) {
    if (calls.length < 2) continue;
    let end = at + 1;
    while (turns[end]?.role === 'tool') end++;
    const left = turns.slice(at + 1, end);
    const isFor = ({ id, name }: ToolCall, { resultOf }: StoredTurn): boolean =>
      resultOf !== undefined && [id, name].includes(resultOf);
    if (!left.every((result) => calls.some((call) => isFor(call, result)))) continue;
    const sorted = calls.slice(0, left.length).flatMap((call) => {
      const index = left.findIndex((result) => isFor(call, result));
      if (index < 0) throw new RowError(`the call to ${call.name} has no result, though a later call of its turn has`);
      return left.splice(index, 1);
    });
    turns.splice(at + 1, sorted.length, ...sorted);
  }
  return turns;
}

/** Anthropic's HH data keeps a conversation as one text. */
const HH_TURN = /(?:^|\n\n)(Human|Assistant):[ ]?/;

export function turnsOfDialogue(value: unknown): StoredTurn[] | undefined {
  if (typeof value !== 'string' || !/^\s*Human: /.test(value)) return undefined;
  const [, ...pieces] = textOf(value).trimStart().split(HH_TURN);
  return pieces.flatMap((speaker, i) => (i % 2 === 0 ? turnsOf({ role: speaker, content: pieces[i + 1] }) : []));
}

/**
 * Turns `{ role: [...], content: [...] }`, which is how the `datasets` library stores a sequence, into a list of
 * messages.
 */
function transposed(value: unknown): unknown {
  const speakers = isRow(value) && field(value, ...SPEAKER_KEYS);
  const isColumn = (cells: unknown): boolean => Array.isArray(cells) && cells.length === (speakers as unknown[]).length;
  if (!Array.isArray(speakers) || !Object.values(value as Row).every(isColumn)) return value;
  const columns = Object.entries(value as Record<string, unknown[]>);
  return speakers.map((_, i) => Object.fromEntries(columns.map(([key, cells]) => [key, cells[i]])));
}

/** In a column such as `conversations`, a list of texts is the user's and the assistant's turns in alternation. */
export function withRoles(value: unknown): unknown {
  if (!Array.isArray(value) || !value.every((item) => typeof item === 'string' && !storedTurnsIn(item))) return value;
  return value.map((content, i) => ({ role: i % 2 === 0 ? 'user' : 'assistant', content }));
}

/** The stored turns of a value that is a conversation or one message, as it is or as JSON text. */
export function storedTurnsIn(value: unknown): unknown[] | undefined {
  const parsed = typeof value === 'string' && /^\s*(\[\s*)?\{/.test(value) ? structured(value) : value;
  // OpenAI's preference files wrap the conversation and its tools in `input`.
  const list = isRow(parsed) && Array.isArray(parsed.messages) ? parsed.messages : transposed(parsed);
  if (Array.isArray(list)) {
    const isTurn = (item: unknown): boolean =>
      isRow(item) && hasSpeaker(item) && (typeof value !== 'string' || isMessage(item));
    const isExchange = (item: unknown): boolean =>
      typeof value !== 'string' && isRow(item) && exchangeKeys(item) !== undefined;
    return list.some((item) => isTurn(item) || isExchange(item)) ? list : undefined;
  }
  return isRow(list) && isMessage(list) ? [list] : undefined;
}

/** A reply may itself be JSON, such as `{"from": "Oban", "to": "Wick"}`, and must then stay text. */
const isMessage = (stored: Row): boolean =>
  roles.has(textOf(speakerOf(stored)).toLowerCase()) && field(stored, ...CONTENT_KEYS, 'toolcalls') !== undefined;

export const readTurns = (stored: readonly unknown[]): StoredTurn[] => sortResults(joinPieces(stored.flatMap(turnsOf)));

/** A value as a conversation; undefined if it is not one. */
export function messagesOf(value: unknown): StoredTurn[] | undefined {
  const stored = storedTurnsIn(value);
  return stored && readTurns(stored);
}
