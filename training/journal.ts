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

/** What each step collected, committed before its update. A replay reads it, and neither samples nor verifies. */
export class Journal {
  readonly #attempt: Attempt;
  #entries: Entries = new Map();
  #inherited: { entries: Entries; controls: AppliedControl[] } = { entries: new Map(), controls: [] };

  constructor(attempt: Attempt) {
    this.#attempt = attempt;
  }

  /** Finds the steps after a checkpoint. Only a replay that began before the newest one has to read the whole log. */
  async rewindTo(step: number): Promise<void> {
    const { claim, stage } = this.#attempt;
    const { store, state } = claim;
    const isSummed = state.steps.filter((entry) => entry.step > step).length === state.lastStep - step;
    this.#entries = byStep(isSummed ? state.steps : (await readJournal(store, claim.address)).steps);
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

  /** The step from the journal, or else collected and committed. Either way it has been through the same bytes. */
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

  learned(learned: Learned): void {
    const { claim } = this.#attempt;
    if (learned.step > claim.state.lastLearned) claim.attach(learned);
  }

  #controlsAt(step: number): AppliedControl[] {
    return [...this.#inherited.controls, ...this.#attempt.claim.state.controls].filter(
      (control) => control.step <= step,
    );
  }

  /** A damaged step can be collected again, since collecting repeats. Its checksum shows whether it did. */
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
