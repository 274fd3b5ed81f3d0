/** Tool calls and lists of tools, as the APIs of OpenAI, Anthropic, Gemini and Bedrock and ShareGPT files store them. */
import type { ToolSchema } from '../../core/interfaces/tool.ts';
import type { ToolCall } from '../../core/text/transcript.ts';
import { structured, withExactNumbers } from '../formats/json-value.ts';
import { field, isBlank, isRow, RowError, textOf } from '../row.ts';

/** A list, a single item, or either one as JSON text. */
const itemsOf = (value: unknown): unknown[] =>
  isBlank(value) ? [] : [structured(value) ?? []].flat().map((item) => structured(item));

const unwrapped = (item: unknown): unknown => (isRow(item) ? (field(item, 'function', 'toolspec') ?? item) : item);

function callOf(item: unknown): ToolCall {
  const call = structured(unwrapped(item));
  if (isRow(item) && isRow(call) && typeof call.name === 'string' && /^[^\s<>]+$/.test(call.name)) {
    const stored = field(call, 'arguments', 'parameters', 'input', 'args');
    const given = isBlank(stored) ? {} : withExactNumbers(structured(stored));
    const id = textOf(field(item, 'callid', 'id', 'tooluseid'));
    if (isRow(given)) return { name: call.name, arguments: given, ...(id && { id }) };
  }
  throw new RowError('a tool call is not { name, arguments }, with the arguments as a JSON object');
}

export function callsOf(value: unknown): ToolCall[] {
  const tagged = typeof value === 'string' ? insideTags(value, 'tool_call') : undefined;
  return itemsOf(tagged ?? value).map(callOf);
}

/** The contents of the `<tag>` blocks of a text that holds nothing else. The model's template brings its own tags. */
export function insideTags(text: string, tag: string): string[] | undefined {
  const blocks = text.trim().split(`</${tag}>`);
  if (blocks.pop() !== '' || blocks.length === 0) return undefined;
  const opening = `<${tag}>`;
  if (!blocks.every((block) => block.trimStart().startsWith(opening))) return undefined;
  return blocks.map((block) => block.trimStart().slice(opening.length).trim());
}

/**
 * Parquet and Arrow give each tool the fields of all the others, as nulls. This drops them, but keeps `default: null`.
 */
function withoutNulls(value: unknown): unknown {
  if (!isRow(value)) return value;
  const filled = Object.entries(value).filter(([key, inner]) => inner !== null || key === 'default');
  return Object.fromEntries(filled.map(([key, inner]) => [key, withoutNulls(inner)]));
}

function toolOf(item: unknown): ToolSchema | undefined {
  const tool = withoutNulls(unwrapped(item));
  if (!isRow(tool) || typeof tool.name !== 'string') return undefined;
  const { type: _, input_schema, inputSchema, ...rest } = tool;
  const schema = structured(rest.parameters ?? input_schema ?? inputSchema);
  const parameters = isRow(schema) && isRow(schema.json) ? schema.json : schema;
  if (parameters !== undefined && !isRow(parameters)) return undefined;
  return { ...rest, name: tool.name, ...(parameters && { parameters }) };
}

/** Undefined if the value is not a list of functions. */
export function toolsOf(value: unknown): ToolSchema[] | undefined {
  const items = itemsOf(value).flatMap((item) =>
    isRow(item) ? (field(item, 'functiondeclarations', 'tools') ?? item) : item,
  );
  const tools = items.map(toolOf);
  return tools.every((tool) => tool !== undefined) ? tools : undefined;
}

export function toolListIn(value: unknown): ToolSchema[] {
  const tools = toolsOf(value);
  if (!tools) throw new RowError('tools is not a list of functions, each as { name, description, parameters }');
  return tools;
}

/**
 * Parquet and Arrow also give each call the arguments of all the others, as nulls. This drops the nulls that the tool
 * does not take.
 */
export function withoutForeignArguments(call: ToolCall, tools: readonly ToolSchema[]): ToolCall {
  const taken = tools.find(({ name }) => name === call.name)?.parameters?.properties;
  if (!taken) return call;
  const given = Object.entries(call.arguments).filter(([key, value]) => value !== null || Object.hasOwn(taken, key));
  return { ...call, arguments: Object.fromEntries(given) };
}
