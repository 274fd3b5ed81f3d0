/** An engine's side of `decode`. */
import type { LaunchSpec } from '../../core/recipe/engine-spec.ts';
import { sum } from '../../core/statistics.ts';
import { createEngine } from '../../engines/launch.ts';
import type { Report, Workload } from '../decode.ts';
import { awaitTurn, readJob, report } from './turns.ts';

const { model, prompts, maxTokens, rounds, engine: spec } = readJob<Workload & { engine: LaunchSpec }>();
const engine = await createEngine(spec);
await engine.open('model', { folder: model });
const tokens: number[] = [];
for (let round = 0; round < rounds; round++) {
  awaitTurn();
  const settings = { count: 1, maxTokens, temperature: 1, stopTokens: [] };
  const requests = prompts.map((prefix, i) => ({ ...settings, prefix, seed: round * prompts.length + i }));
  const completions = await engine.sampler.sample({ models: [{ name: 'model' }], requests });
  tokens.push(sum(completions.flat().map((completion) => completion.tokens.length)));
}
awaitTurn();
report({ tokens } satisfies Report);
