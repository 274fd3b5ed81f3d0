import { z } from 'zod';
import { messageOf } from '../core/errors.ts';
import { splitThinking } from '../core/thinking.ts';
import type { Verdict, Verifier, VerifierInput } from '../core/verifier.ts';
import { formatProblem, formatSchema } from './format.ts';
import { SandboxError } from './sandbox/error.ts';

/** A whole response, thinking included, and the task that it answers. */
export type Case = Omit<VerifierInput, 'options'>;

/** The options that every verifier takes, beside its own. */
export const commonOptions = z.object({
  format: formatSchema.optional(),
  timeLimit: z.number().positive().max(86_400).default(10).describe('Seconds of wall time for one check'),
});

/** A verifier that needs more from the pool than a plug-in's does. */
export interface PreparedVerifier<Options = Record<string, unknown>> extends Verifier<Options> {
  /** The default of the `timeLimit` option. */
  timeLimit?: number;
  /** Runs before any check, and throws if none could work. */
  prepare?(options: Options): Promise<void>;
}

export interface Check extends z.infer<typeof commonOptions> {
  verifier: PreparedVerifier;
  options: Record<string, unknown>;
}

const verdictSchema = z.object({
  verdict: z.enum(['correct', 'wrong', 'error']),
  reward: z.number(),
  parts: z.record(z.string(), z.number()).optional(),
  reason: z.string().optional(),
  extracted: z.string().optional(),
  timed: z.boolean().optional(),
});

export const errorVerdict = (reason: string): Verdict => ({ verdict: 'error', reward: 0, reason });

/** One check, in this process and with no time limit. It throws only if the sandbox is broken. */
export async function grade({ verifier, options, format }: Check, input: Case): Promise<Verdict> {
  const thought = splitThinking(input.response);
  const reason =
    thought.block === 'unclosed' ? 'the thinking block is never closed' : format && formatProblem(thought, format);
  if (reason) return { verdict: 'wrong', reward: 0, reason };
  try {
    const parsed = verdictSchema.safeParse(await verifier.verify({ ...input, response: thought.reply, options }));
    if (parsed.success) return parsed.data;
    const { path, message } = parsed.error.issues[0]!;
    return errorVerdict(`${verifier.name} must return { verdict, reward }: ${[...path, message].join(': ')}`);
  } catch (error) {
    if (error instanceof SandboxError) throw error;
    return errorVerdict(`${verifier.name} threw: ${messageOf(error)}`);
  }
}
