import { normalisedPrompt, type Task } from '../../core/text/task.ts';
import { HashTable } from '../hashing.ts';
import { comparableAnswer, hashHalves, wholeHash } from './identity.ts';
import type { Pool } from './pool.ts';

/** The same words with other tools or other calls are another example. Empty for a task that has neither. */
function toolUseOf({ prompt, traces, traceHasCalls }: Task): string {
  const calls = prompt.flatMap((turn) => turn.calls ?? []).map((call) => [call.name, call.arguments]);
  const parts = [...prompt.flatMap((turn) => turn.tools ?? []), ...calls, ...(traceHasCalls ? traces : [])];
  return parts.map((part) => JSON.stringify(part)).join();
}

/** Keeps the first of the tasks that share a prompt and an answer. */
export async function dropDuplicates(pool: Pool): Promise<void> {
  const firstWithKey = new HashTable();
  const originals = new Int32Array(pool.size).fill(-1);
  await pool.measure(
    'keys',
    async () => (task) => hashHalves(`${normalisedPrompt(task.prompt)}\n${comparableAnswer(task)}${toolUseOf(task)}`),
    (index, halves) => {
      const first = firstWithKey.get(wholeHash(halves));
      if (first === undefined) firstWithKey.set(wholeHash(halves), index);
      else originals[index] = first;
    },
  );
  await pool.sift(
    async (_, index) => ({ reason: 'duplicate', detail: `the same as ${await pool.idOf(originals[index]!)}` }),
    (index) => originals[index]! >= 0,
  );
}
