import { z } from 'zod';
import type { ToolCall } from '../text/transcript.ts';

export interface ToolInput<Arguments, Options> {
  /** Checked against the tool's `parameters`. */
  arguments: Arguments;
  row: Record<string, unknown>;
  /** The episode's earlier calls. A tool keeps no state: one that simulates something replays these. */
  history: (ToolCall & { result: string })[];
  options: Options;
}

/** Something that the policy may call. Equal inputs should give equal results. */
// biome-ignore lint/suspicious/noExplicitAny: a list of tools holds many types of arguments and options
export interface Tool<Arguments = any, Options = any> {
  name: string;
  /** The description that the model is shown in its prompt. */
  summary: string;
  /** An object, as a zod schema or a JSON Schema. */
  parameters: z.ZodType<Arguments> | Record<string, unknown>;
  options?: z.ZodType<Options>;
  /** Runs during planning and before the first call, and throws if no call could work. */
  prepare?(options: Options): Promise<unknown>;
  /**
   * If the model called it wrongly, return the error as text for the model to read. Throwing gives the episode an error
   * verdict; a `TimeoutError` is retried once first.
   */
  run(input: ToolInput<Arguments, Options>): string | Promise<string>;
}

/** Returns its argument. It exists so that TypeScript infers the types of the arguments and the options. */
export const defineTool = <Arguments, Options>(tool: Tool<Arguments, Options>): Tool<Arguments, Options> => tool;

/** What a chat template is told of a tool. A data file may give only its name. */
export interface ToolSchema {
  name: string;
  description?: string;
  parameters?: {
    type?: string;
    properties?: Record<string, { type?: unknown; description?: string }>;
    required?: string[];
  };
}

/**
 * A tool's name, with its options beside it. The option `folder` is a path, and is resolved like a dataset's `path`.
 */
const toolUse = z.looseObject({ name: z.string() });
export const toolsSchema = z.array(z.union([z.string(), toolUse]));
export type ToolUse = z.infer<typeof toolUse>;

export const toolUses = (tools: z.infer<typeof toolsSchema> = []): ToolUse[] =>
  tools.map((use) => (typeof use === 'string' ? { name: use } : use));
