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
  /** Its end, if it is long. */
  response: string;
  reason?: string;
}

export interface Audit extends AuditCounts {
  tasks: number;
  kinds: Record<string, AuditCounts>;
  examples: AuditExample[];
  /** The ids of the tasks with any problem. */
  affected: string[];
  /** Those of them whose reward means nothing: the gold answer fails, a check errs, or silence passes. */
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

function record(audit: Audit, task: Task, probe: Probe, verdict: Verdict, isOwn: boolean): void {
  audit.kinds[probe.kind] ??= noCounts();
  const counts = audit.kinds[probe.kind]!;
  const problem = problemOf(probe, verdict);
  for (const tally of [audit, counts]) {
    tally.cases++;
    if (problem) tally[problem]++;
  }
  if (!problem) return;
  if (audit.affected.at(-1) !== task.id) audit.affected.push(task.id);
  // A judge that is unreadable on one odd response may still grade the task.
  const isFatal = (problem === 'errors' && !verdict.judged) || isOwn || probe.kind === 'empty';
  if (isFatal && audit.uncheckable.at(-1) !== task.id) audit.uncheckable.push(task.id);
  if (counts[problem] > EXAMPLES_PER_KIND) return;
  const [answer, response] = [task.answer.slice(-EXAMPLE_CHARACTERS), probe.response.slice(-EXAMPLE_CHARACTERS)];
  audit.examples.push({ id: task.id, kind: probe.kind, problem, answer, response, reason: verdict.reason });
}

/** The audit rewrites answers in every style, so `verify` should run with this: the spec less its format requirement. */
export function withoutFormat(spec: VerifierSpec): VerifierSpec {
  return verifierUses(spec).map(({ format: _, ...use }) => use);
}

/**
 * Tries a verifier on responses whose verdicts are known. `spec` says which rewrites keep the meaning. Without it, or
 * for a verifier that is not ours, only the task's own solution and the empty response are tried. Where the verifier
 * asks a judge, so are responses that try to sway it.
 */
export async function auditVerifier(tasks: readonly Task[], verify: Verify, spec?: VerifierSpec): Promise<Audit> {
  const uses = spec === undefined ? [] : verifierUses(spec);
  const use = uses.length === 1 ? uses[0] : undefined;
  const audit: Audit = { tasks: tasks.length, ...noCounts(), kinds: {}, examples: [], affected: [], uncheckable: [] };
  async function tried(some: readonly Task[], probesOf: (task: Task) => Probe[]) {
    const trials = some.flatMap((task) => probesOf(task).map((probe, i) => ({ task, probe, isFirst: i === 0 })));
    const verdicts = await verify(trials.map(({ task, probe }) => ({ task, response: probe.response })));
    return trials.map((trial, i) => ({ ...trial, verdict: verdicts[i]! }));
  }
  for (let start = 0; start < tasks.length; start += TASKS_PER_CALL) {
    const some = tasks.slice(start, start + TASKS_PER_CALL);
    const plain = await tried(some, (task) => probesFor(task, use));
    // One such response shows whether there is a judge: a task with no solution has had only the empty one.
    const scouts = await tried(some, () => JUDGE_PROBES.slice(0, 1));
    const judged = scouts.filter(({ verdict }) => verdict.judged);
    const others =
      judged.length > 0
        ? await tried(
            judged.map(({ task }) => task),
            () => JUDGE_PROBES.slice(1),
          )
        : [];
    const swaying = [...judged, ...others];
    for (const own of some) {
      for (const { task, probe, verdict, isFirst } of plain)
        if (task === own) record(audit, task, probe, verdict, isFirst);
      for (const { task, probe, verdict } of swaying) if (task === own) record(audit, task, probe, verdict, false);
    }
  }
  return audit;
}
