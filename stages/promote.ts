import { FatalError } from '../core/errors.ts';
import type { StageEnd } from '../core/job.ts';
import type { ProblemSet, PromoteSettings } from '../core/plan.ts';
import type { AliasRecord, StageOutput } from '../core/records.ts';
import type { Comparison, PromoteSummary } from '../core/result.ts';
import { compareAnswers, formatDifference } from '../core/scores.ts';
import { modelRef, type StoredModel } from '../core/stored-model.ts';
import { aliasLog, aliasVersion } from '../infra/log/aliases.ts';
import { seal } from '../infra/log/commit-log.ts';
import { pinBlobs } from '../infra/log/pins.ts';
import { answerProblems } from './answering.ts';
import type { Attempt } from './attempt/attempt.ts';

type Gate = Pick<PromoteSettings, 'rule' | 'margin'>;

/** The first comparison decides; the others are guards, which must not be worse beyond the noise. */
export function judge({ rule, margin }: Gate, [main, ...guards]: Comparison[]): { passed: boolean; reason: string } {
  const measured = ({ metric, dataset, difference }: Comparison): string =>
    `${metric} on ${dataset} moved by ${formatDifference(difference)}`;
  const floor = rule === 'better' ? margin : -margin;
  const passed = rule === 'better' ? main!.difference.low > floor : main!.difference.low >= floor;
  if (!passed) {
    const finding = main!.verdict === 'worse' ? 'worse' : `not shown to be ${rule === 'better' ? 'better' : 'as good'}`;
    return {
      passed,
      reason: `${finding}: ${measured(main!)}, and the interval must lie above ${Number((floor * 100).toFixed(4))}`,
    };
  }
  const regressed = guards.find((guard) => guard.verdict === 'worse');
  if (regressed) return { passed: false, reason: `a guard regressed: ${measured(regressed)}` };
  return { passed, reason: `${rule === 'better' ? 'better' : 'not worse'}: ${measured(main!)}` };
}

async function compare(
  attempt: Attempt<PromoteSettings>,
  holder: StoredModel,
  candidate: StoredModel,
): Promise<Comparison[]> {
  const { alias, metric, problems: sets } = attempt.stage.settings;
  const [from, to] = [`alias:${alias}`, attempt.stage.models.start!];
  const answersOf = async (stored: StoredModel, label: string) => {
    const model = attempt.models.frozen(stored);
    const answers = async (set: ProblemSet) =>
      answerProblems(attempt, { model, label }, set, await attempt.data.problems(set));
    return attempt.shards.each(sets, answers).finally(() => model.close());
  };
  const [before, after] = await attempt.shards.both(
    () => answersOf(holder, from),
    () => answersOf(candidate, to),
  );
  return sets.map(({ dataset }, i) => compareAnswers({ dataset, from, to, metric }, before[i]!, after[i]!));
}

async function assess(
  attempt: Attempt<PromoteSettings>,
  version: number,
  candidate: StoredModel,
): Promise<PromoteSummary> {
  const { settings } = attempt.stage;
  const { alias } = settings;
  if (version === 0)
    return { promoted: true, reason: 'the alias had no model', alias, previous: null, difference: null };
  const { model, ref } = await aliasVersion(attempt.claim.store, alias, version);
  const previous = { ref, sha256: model.sha256 };
  if (model.sha256 === candidate.sha256) {
    return { promoted: false, reason: 'the alias has these weights already', alias, previous, difference: null };
  }
  const comparisons = await compare(attempt, model, candidate);
  const { passed, reason } = judge(settings, comparisons);
  return {
    promoted: passed,
    reason,
    alias,
    previous,
    difference: comparisons[0]!.difference,
    guards: comparisons.slice(1),
  };
}

/** The first answer to arrive is journalled, and stands. */
async function approvalOf({ claim, controls }: Attempt): Promise<Attempt['controls'][number] | undefined> {
  const sent = controls.find(({ kind }) => kind === 'approve' || kind === 'reject');
  if (sent && claim.state.controls.length === 0) await claim.commit({ type: 'control', control: { ...sent, step: 0 } });
  return claim.state.controls[0];
}

/**
 * Moves the alias to the model if it passes the gate. The move is committed here first and then made, so a later
 * attempt makes the same one. If another run moved the alias meanwhile, the model must beat the new holder.
 */
export async function promote(
  attempt: Attempt<PromoteSettings>,
): Promise<StageOutput | (StageEnd & { kind: 'awaiting approval' })> {
  const { claim, parts, stage } = attempt;
  const { alias, approval } = stage.settings;
  const model = attempt.inputs[stage.models.start!]!.model!;
  const log = aliasLog(claim.store, alias);
  for (let round = 0; ; round++) {
    const version = await parts.once(`holder ${round}`, () => log.length());
    const summary = await parts.once(`assessment ${round}`, () => assess(attempt, version, model));
    if (!summary.promoted) return { summary };
    if (approval) {
      const answer = await approvalOf(attempt);
      if (!answer) return { kind: 'awaiting approval', summary };
      if (answer.kind === 'reject')
        return { summary: { ...summary, promoted: false, reason: `rejected: ${answer.reason}` } };
    }
    const ref = modelRef(claim.address.run, stage.models.start!);
    const move: AliasRecord = { model, ref, reason: summary.reason, difference: summary.difference ?? undefined };
    const record = await parts.once(`move ${round}`, async () => seal(move));
    await parts.commit();
    if (!(await pinBlobs(claim.store, Object.values(model.files), `alias:${alias}`))) {
      throw new FatalError(`The model ${ref} has been removed from the store.`);
    }
    if (await log.put(version + 1, record)) return { summary: { ...summary, version: version + 1 } };
  }
}
