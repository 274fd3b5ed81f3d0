import type { Attempt } from '../attempts/attempt.ts';
import { keysOfParts } from '../attempts/parts.ts';
import { FatalError } from '../core/errors.ts';
import type { Group } from '../core/interfaces/trajectory.ts';
import type { AppliedControl } from '../core/runs/controls.ts';
import type { Learned, Metrics, StepEntry } from '../core/runs/records.ts';
import { sha256 } from '../infra/files.ts';
import { packJson, readBlob, unlessDamaged, unpackJson } from '../store/blobs.ts';
import { stageState } from '../store/log/log-state.ts';
import { readJournal } from '../store/log/run-view.ts';

export interface Collected {
  groups: Group[];
  learningRate: number;
  metrics: Metrics;
}

type Entries = Map<number, StepEntry>;
type Packed = Omit<Collected, 'groups'> & { body: Uint8Array };

const byStep = (entries: readonly StepEntry[]): Entries => new Map(entries.map((entry) => [entry.step, entry]));

type JournalHost = Pick<Attempt, 'stage' | 'claim' | 'parts' | 'controls'>;

/**
 * A write-ahead log of what each step collected, committed before the step's update. After a restart, the steps since
 * the checkpoint are replayed from it, with no sampling or verifying. A fork replays its parent's steps in the same way.
 */
export class Journal {
  readonly #attempt: JournalHost;
  #entries: Entries = new Map();
  #inherited: { entries: Entries; controls: AppliedControl[] } = { entries: new Map(), controls: [] };

  constructor(attempt: JournalHost) {
    this.#attempt = attempt;
  }

  /**
   * Finds the steps after the checkpoint of this step. The log's state lists those after the newest checkpoint, so the
   * whole log is read only if an older one had to be restored.
   */
  async rewindTo(step: number): Promise<void> {
    const { claim, stage } = this.#attempt;
    const { store, state } = claim;
    const isInState = state.steps.filter((entry) => entry.step > step).length === state.lastStep - step;
    this.#entries = byStep(isInState ? state.steps : (await readJournal(store, claim.address)).steps);
    if (!stage.fork) return;
    const { run, step: last } = stage.fork;
    const { settings } = stage.eras!.find((era) => era.lastStep >= last)!;
    const { outcome, controls } = await stageState(store, { run, stage: stage.name });
    const steps = step < last ? (await readJournal(store, outcome?.from ?? { run, stage: stage.name })).steps : [];
    const keepsRate = 'learningRate' in stage.settings && stage.settings.learningRate === settings.learningRate;
    this.#inherited = {
      entries: byStep(steps.filter((entry) => entry.step <= last)),
      controls: controls.filter((control) => keepsRate && control.kind === 'learningRate' && control.step <= last),
    };
  }

  has(step: number): boolean {
    return this.#entries.has(step) || this.#inherited.entries.has(step);
  }

  /** Journals each control that is new, so that it governs this step and those after it. */
  async takeControls(step: number): Promise<void> {
    const { claim, controls } = this.#attempt;
    for (const control of controls) {
      if (claim.state.controls.some(({ id }) => id === control.id)) continue;
      await claim.commit({ type: 'control', control: { ...control, step } });
    }
  }

  isFinishedBefore(step: number): boolean {
    return this.#controlsAt(step).some((control) => control.kind === 'finish');
  }

  /** The peak learning rate that a control has set for this step, if any has. */
  rateAt(step: number): number | undefined {
    return this.#controlsAt(step).findLast((control) => control.kind === 'learningRate')?.value;
  }

  /**
   * Reads a step from the journal, or else collects and commits it. Either way the groups are parsed from the stored
   * bytes, so that a replay learns from exactly what the first run did.
   */
  async step(step: number, collect: () => Promise<Collected>): Promise<Collected> {
    const { claim, parts } = this.#attempt;
    const entry = this.#entries.get(step) ?? this.#inherited.entries.get(step);
    const body = entry && (await unlessDamaged(readBlob(claim.store, entry.blob)));
    parts.step = step;
    const packed = entry && body ? { ...entry, body } : await this.#collect(collect, entry);
    if (!body || !this.#entries.has(step)) await this.#commit(step, packed);
    parts.step = undefined;
    this.#entries.delete(step);
    return { groups: unpackJson<Group[]>(packed.body), learningRate: packed.learningRate, metrics: packed.metrics };
  }

  /** Attaches an update's metrics to the log's next record, unless an earlier attempt has recorded them. */
  learned(learned: Learned): void {
    const { claim } = this.#attempt;
    if (learned.step > claim.state.lastLearned) claim.attach(learned);
  }

  #controlsAt(step: number): AppliedControl[] {
    return [...this.#inherited.controls, ...this.#attempt.claim.state.controls].filter(
      (control) => control.step <= step,
    );
  }

  /** Collecting is deterministic, so a damaged step can be collected again. The stored checksum confirms the result. */
  async #collect(collect: () => Promise<Collected>, damaged: StepEntry | undefined): Promise<Packed> {
    const { groups, ...rest } = await collect();
    const body = packJson(groups);
    if (!damaged) return { ...rest, body };
    if (sha256(body) === damaged.blob.sha256) return { ...damaged, body };
    throw new FatalError(
      `${damaged.blob.key} is damaged, and collecting step ${damaged.step} again gave something else. Restore the ` +
        `file, or go on from before it with: temper fork ${this.#attempt.claim.address.run} --stage ` +
        `${this.#attempt.stage.name} --step ${damaged.step - 1}`,
    );
  }

  async #commit(step: number, { body, learningRate, metrics }: Packed): Promise<void> {
    const { claim, parts } = this.#attempt;
    const blob = await claim.saveBytes(`step-${step}.json.gz`, body);
    const replaced = this.#entries.get(step)?.blob.key ?? [];
    const drops = [keysOfParts(claim.state.parts.filter((part) => part.step === step)), replaced].flat();
    await claim.commit({ type: 'step', step, blob, learningRate, metrics, adds: [blob.key], drops });
    parts.discard();
  }
}
