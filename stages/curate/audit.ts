import type { Task } from '../../core/text/task.ts';
import type { Pool } from '../../datasets/curation/pool.ts';
import type { StepOptions } from '../../datasets/curation/settings.ts';
import { commonVerifier } from '../../datasets/default-verifier.ts';
import { type Audit, auditVerifier, type Verify } from '../../verifiers/audit.ts';
import type { CurateContext, CurateOutput } from './context.ts';

/** Few enough that a slow verifier still reports progress. */
const CASES_PER_CALL = 64;

async function auditSample(context: CurateContext, dataset: string, sample: AsyncIterable<Task>): Promise<Audit> {
  const tasks: Task[] = [];
  for await (const task of sample) tasks.push(task);
  const sources = new Set(tasks.map(({ source }) => source ?? dataset));
  const { spec } = context.dataset([...sources][0] ?? dataset);
  // The audit's rewritten answers are specific to a verifier, so they are tried only if all tasks have one source.
  const verifier = sources.size === 1 ? (spec.verifier ?? spec.env ?? commonVerifier(tasks, spec)) : undefined;
  const verify: Verify = async (cases) => {
    const verdicts = [];
    for (let start = 0; start < cases.length; start += CASES_PER_CALL) {
      context.progress(start, cases.length);
      verdicts.push(
        ...(await context.verify(dataset, cases.slice(start, start + CASES_PER_CALL), { ignoreFormat: true })),
      );
    }
    return verdicts;
  };
  return auditVerifier(tasks, verify, verifier);
}

/** Measures each dataset's verifier on a sample, and drops the sampled tasks that it cannot grade reliably. */
export async function auditStep(
  pool: Pool,
  context: CurateContext,
  datasets: string[],
  { size }: StepOptions<'verifier-audit'>,
): Promise<CurateOutput['summary']['audit']> {
  const figures: CurateOutput['summary']['audit'] = {};
  const ids = new Set<string>();
  for (const dataset of datasets) {
    const sample = pool.sample(size, dataset);
    const { affected, uncheckable, ...audit } = await pool.once(dataset, () => auditSample(context, dataset, sample()));
    figures[dataset] = audit;
    for (const id of uncheckable) ids.add(id);
    if (affected.length === 0) continue;
    context.warn(
      `The verifier of ${dataset} misjudges ${affected.length} of ${audit.tasks} tasks tried: ${audit.falseRejections} false rejections, ${audit.falseAcceptances} false acceptances, ${audit.errors} errors.`,
    );
  }
  const detail = 'in the audit, the verifier failed, rejected its own answer or accepted an empty response';
  if (ids.size > 0) await pool.sift(({ id }) => (ids.has(id) ? { reason: 'unverifiable', detail } : undefined));
  return figures;
}
