/**
 * Chat templates are written for Python's Jinja2, which prints `True`, `None` and `['a']`. The JavaScript library
 * prints JSON instead, or fails. That would change the arguments of tool calls, so this file rewrites the parsed
 * template to print every value as Python does.
 */
import type { Template } from '@huggingface/jinja';
import { isRecord } from '../../core/json.ts';

export const PRINT_FUNCTION = 'python_str';

/**
 * The library's internal form of a value. Only this form distinguishes None from undefined. The library unwraps a
 * function's arguments but not the items of a list, so the value is passed inside a list.
 */
interface Wrapped {
  type: string;
  value: unknown;
}

function quoted(text: string): string {
  const quote = text.includes("'") && !text.includes('"') ? '"' : "'";
  const escaped = JSON.stringify(text).slice(1, -1).replaceAll('\\"', '"');
  return quote + escaped.replaceAll(quote, `\\${quote}`) + quote;
}

function repr(wrapped: Wrapped): string {
  const { type, value } = wrapped;
  if (type === 'NullValue') return 'None';
  if (value === undefined) return '';
  if (typeof value === 'string') return quoted(value);
  if (typeof value === 'boolean') return value ? 'True' : 'False';
  if (Array.isArray(value)) return `[${value.map(repr).join(', ')}]`;
  if (value instanceof Map) return `{${[...value].map(([key, item]) => `${quoted(key)}: ${repr(item)}`).join(', ')}}`;
  return String(wrapped);
}

export const pythonStr = ([item]: [Wrapped]): string => (typeof item.value === 'string' ? item.value : repr(item));

/** The syntax tree of `python_str([node])`. */
const printed = (node: unknown): object => ({
  type: 'CallExpression',
  callee: { type: 'Identifier', value: PRINT_FUNCTION },
  args: [{ type: 'ArrayLiteral', value: [node] }],
});

const BLOCKS = ['body', 'alternate', 'defaultBlock'];
const VALUES = ['Identifier', 'MemberExpression', 'FilterExpression', 'Ternary'];
const isValue = (node: unknown): boolean => isRecord(node) && VALUES.includes(node.type as string);

function rewritten(node: unknown): unknown {
  if (Array.isArray(node)) return node.map(rewritten);
  if (!isRecord(node) || typeof node.type !== 'string' || node.type === 'ObjectLiteral') return node;
  const isJoin = node.type === 'BinaryExpression' && isRecord(node.operator) && node.operator.value === '~';
  for (const [key, child] of Object.entries(node)) {
    const inner = rewritten(child);
    if (BLOCKS.includes(key) && Array.isArray(inner))
      node[key] = inner.map((statement) => (isValue(statement) ? printed(statement) : statement));
    else node[key] = isJoin && isValue(inner) ? printed(inner) : inner;
  }
  const isCast = node.type === 'FilterExpression' && isRecord(node.filter) && node.filter.value === 'string';
  return isCast ? printed(node.operand) : node;
}

/** Changes the parsed template so that `{{ x }}`, `x | string` and `x ~ y` call `PRINT_FUNCTION`. */
export function printAsPython(template: Template): void {
  rewritten(template.parsed);
}
