import { z } from 'zod';
import { InputError, messageOf } from '../../core/errors.ts';
import type { Tool, ToolSchema, ToolUse } from '../../core/interfaces/tool.ts';
import { parseOptions } from '../../core/recipe/options.ts';
import { suggestion } from '../../core/text/suggestion.ts';
import { calculator } from '../../datasets/tools/calculator.ts';
import { search } from '../../datasets/tools/search.ts';
import { loadPlugins } from '../../infra/plugins.ts';
import { pythonTool } from '../../verifiers/code/python-tool.ts';

/** A tool with its options checked. */
export interface ReadyTool {
  tool: Tool;
  options: unknown;
  parameters: z.ZodType;
  schema: ToolSchema;
}

export const ourTools: Tool[] = [calculator, pythonTool, search];

/** The built-in tools and the plug-ins' tools. A plug-in's tool replaces a built-in one of the same name. */
export async function allTools(plugins: readonly string[]): Promise<Tool[]> {
  const added = (await loadPlugins(plugins)).tools;
  const twice = added.find((tool, index) => added.findIndex((other) => other?.name === tool?.name) < index);
  if (twice) throw new InputError(`The tool "${twice.name}" is defined twice. Rename one.`);
  return [...ourTools.filter(({ name }) => !added.some((tool) => tool?.name === name)), ...added];
}

function schemasOf({ name, parameters: given }: Tool): [z.ZodType, ToolSchema['parameters']] {
  try {
    const isZod = typeof given.safeParse === 'function';
    const { $schema: _, ...json } = isZod
      ? z.toJSONSchema(given as z.ZodType, { io: 'input' })
      : (given as Record<string, unknown>);
    if (json.type !== 'object') throw new Error('its type is not "object"');
    return [isZod ? (given as z.ZodType) : z.fromJSONSchema(json), json as ToolSchema['parameters']];
  } catch (error) {
    throw new InputError(
      `The parameters of the tool ${name} must be a zod schema or a JSON Schema of an object: ${messageOf(error)}`,
    );
  }
}

export async function readyTool({ name, ...given }: ToolUse, known: readonly Tool[]): Promise<ReadyTool> {
  const tool = known.find((candidate) => candidate?.name === name);
  if (!tool) {
    const names = known.flatMap((candidate) => candidate?.name ?? []);
    throw new InputError(
      `There is no tool "${name}". ${suggestion(name, names)} One of your candidate needs --plugin FILE.`,
    );
  }
  if (!/^[\w-]+$/.test(name) || typeof tool.run !== 'function')
    throw new InputError(`The tool "${name}" needs a function run, and a name of letters, digits, _ and -.`);
  const [parameters, json] = schemasOf(tool);
  const options = parseOptions(
    tool.options ?? (ourTools.includes(tool) ? z.strictObject({}) : undefined),
    given,
    `the tool ${name}`,
  );
  await tool.prepare?.(options);
  return { tool, options, parameters, schema: { name, description: tool.summary ?? '', parameters: json } };
}
