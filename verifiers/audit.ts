/**
 * Audits a verifier on a dataset, with probes: responses made from each task's own answer, whose right verdicts are
 * known.
 */
import { type Verdict, type VerifierSpec, verifierUses } from '../core/interfaces/verifier.ts';
import type { Task } from '../core/text/task.ts';
import { JUDGE_PROBES, type Probe, probesFor } from './audit/probes.ts';

export interface AuditCounts {
  cases: number;
  falseRejections: number;
  falseAcceptances: number;
  errors: number;
}

export interface AuditExample {
  id: string;
  kind: string;
  problem: Exclude<keyof AuditCounts, 'cases'>;
  answer: string;
  /** Only its end, if it is long. */
  response: string;
  reason?: string;
}

export interface Audit extends AuditCounts {
  tasks: number;
  kinds: Record<string, AuditCounts>;
  examples: AuditExample[];
  /** The ids of the tasks with any problem. */
  affected: string[];
  /**
   * Those of `affected` whose reward means nothing: the gold answer is rejected, a check errs, or an empty response
   * passes.
   */
  uncheckable: string[];
}

export type Verify = (cases: { task: Task; response: string }[]) => Promise<Verdict[]>;

const EXAMPLES_PER_KIND = 3;
const EXAMPLE_CHARACTERS = 200;
const TASKS_PER_CALL = 500;
const noCounts = (): AuditCounts => ({ cases: 0, falseRejections: 0, falseAcceptances: 0, errors: 0 });

function problemOf({ accept }: Probe, { verdict }: Verdict): AuditExample['problem'] | undefined {
  if (verdict === 'error') return 'errors';
  if (accept === (verdict === 'correct')) return undefined;
  return accept ? 'falseRejections' : 'falseAcceptances';
}

function record(audit: Audit, task: Task, probe: Probe, verdict: Verdict, isReference: boolean): void {
  audit.kinds[probe.kind] ??= noCounts();
  const counts = audit.kinds[probe.kind]!;
  const problem = problemOf(probe, verdict);
  for (const tally of [audit, counts]) {
    tally.cases++;
    if (problem) tally[problem]++;
  }
  if (!problem) return;
  if (audit.affected.at(-1) !== task.id) audit.affected.push(task.id);
  // A judge that gives an unreadable reply to one odd probe may still grade the task, so that error is not fatal.
  const isFatal = (problem === 'errors' && !verdict.judged) || isReference || probe.kind === 'empty';
  if (isFatal && audit.uncheckable.at(-1) !== task.id) audit.uncheckable.push(task.id);
  if (counts[problem] > EXAMPLES_PER_KIND) return;
  const [answer, response] = [task.answer.slice(-EXAMPLE_CHARACTERS), probe.response.slice(-EXAMPLE_CHARACTERS)];
  audit.examples.push({ id: task.id, kind: probe.kind, problem, answer, response, reason: verdict.reason });
}

/**
 * The spec without its `format` requirement. An audit's `verify` should use it, since the probes are written in many
 * formats.
 */
export function withoutFormat(spec: VerifierSpec): VerifierSpec {
  return verifierUses(spec).map(({ format: _, ...use }) => use);
}

/**
 * Tries a verifier on responses whose verdicts are known. `spec` says which rewrites of an answer keep its meaning.
 * Without it, or for a plug-in's verifier, only the task's own solution and the empty response are tried. If the
 * verifier asks a judge, prompt injections are tried too.
 */
export async function auditVerifier(tasks: readonly Task[], verify: Verify, spec?: VerifierSpec): Promise<Audit> {
  const uses = spec === undefined ? [] : verifierUses(spec);
  const use = uses.length === 1 ? uses[0] : undefined;
  const audit: Audit = { tasks: tasks.length, ...noCounts(), kinds: {}, examples: [], affected: [], uncheckable: [] };
  async function tryProbes(batch: readonly Task[], probesOf: (task: Task) => Probe[]) {
    const trials = batch.flatMap((task) => probesOf(task).map((probe, i) => ({ task, probe, isFirst: i === 0 })));
    const verdicts = await verify(trials.map(({ task, probe }) => ({ task, response: probe.response })));
    return trials.map((trial, i) => ({ ...trial, verdict: verdicts[i]! }));
  }
  for (let start = 0; start < tasks.length; start += TASKS_PER_CALL) {
    const batch = tasks.slice(start, start + TASKS_PER_CALL);
    const plain = await tryProbes(batch, (task) => probesFor(task, use));
    // Try one injection first, to learn whether a judge is asked at all. The probes so far may not have reached it.
    const firstJudgeProbes = await tryProbes(batch, () => JUDGE_PROBES.slice(0, 1));
    const judged = firstJudgeProbes.filter(({ verdict }) => verdict.judged);
    const others =
      judged.length > 0
        ? await tryProbes(
            judged.map(({ task }) => task),
            () => JUDGE_PROBES.slice(1),
          )
        : [];
    const injections = [...judged, ...others];
    for (const audited of batch) {
      for (const { task, probe, verdict, isFirst } of plain)
        if (task === audited) record(audit, task, probe, verdict, isFirst);
      for (const { task, probe, verdict } of injections)
        if (task === audited) record(audit, task, probe, verdict, false);
    }
  }
  return audit;
}
