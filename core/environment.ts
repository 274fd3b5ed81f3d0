import type { z } from 'zod';
import type { Random } from './random.ts';
import type { VerifierFunction } from './verifier.ts';

export interface Problem {
  prompt: string;
  /** One valid answer. */
  answer: string;
  /** The solver's worked response, ending in the answer. */
  trace?: string;
  /** What the checker needs. These become columns of the task's row. */
  data?: Record<string, unknown>;
}

/** A generator of problems. Its checker is also a verifier, under the environment's name. */
export interface Environment<Options = Record<string, unknown>> {
  name: string;
  summary: string;
  options?: z.ZodType<Options>;
  /** Draws from `random` alone. Difficulty starts at 0. */
  generate(input: { random: Random; difficulty: number; options: Options }): Problem;
  /** Accepts any valid answer. Without it, the `exact` verifier compares with `answer`. */
  check?: VerifierFunction;
}
