import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import type { BlobRef } from '../../core/blob.ts';
import type { Engine } from '../../core/engine.ts';
import type { TrainingSettings } from '../../core/plan.ts';
import type { Checkpoint, LogState } from '../../core/records.ts';
import { areIntact, blobsIn, packJson, readJsonBlob, unlessDamaged } from '../../infra/store/blobs.ts';
import type { Attempt } from '../attempt/attempt.ts';
import { Pace, stopwatch } from '../attempt/pace.ts';
import { healthy } from './health.ts';
import type { LoopState } from './loop.ts';
import { isSnapshotStep } from './schedule.ts';

export const POLICY = 'policy';

/** Checkpoints cost about 2% of training, within these bounds on the work that a kill can lose. */
const WORK_PER_CHECKPOINT = 50;
const [LEAST_SECONDS, MOST_SECONDS] = [2, 600];
/** Weights and Adam's two moments in fp32, at a cautious 200 MB/s, until a checkpoint has been timed. */
const SECONDS_PER_WEIGHT = 12 / 200e6;

const keysOf = (value: unknown): string[] => blobsIn(value).map((blob) => blob.key);

/** Saves and restores the weights, the optimizer and the loop's state, and takes the snapshots. */
export class Checkpointer {
  readonly #attempt: Attempt<TrainingSettings>;
  readonly #engine: Engine;
  readonly #steps: number;
  readonly #pace: Pace;
  readonly #damaged = new Set<string>();
  #secondsPerSave: number;
  /** The checkpoint that was last loaded or saved: the one known to be sound. */
  #sound?: Checkpoint;
  /** The steps whose weights a replay from that checkpoint may ask for. */
  #soundKept?: number[];

  constructor(attempt: Attempt<TrainingSettings>, engine: Engine, size: { steps: number; trainedWeights: number }) {
    this.#attempt = attempt;
    this.#engine = engine;
    this.#steps = size.steps;
    this.#pace = new Pace(attempt.claim.state.claimsSinceCheckpoint > 2);
    this.#secondsPerSave = size.trainedWeights * SECONDS_PER_WEIGHT;
  }

  /** Loads the newest checkpoint before a step that verifies. With none, the model must be as it was opened. */
  async restore(before = Number.POSITIVE_INFINITY): Promise<LoopState> {
    this.#sound = undefined;
    this.#soundKept = undefined;
    for (const checkpoint of this.#attempt.claim.state.checkpoints.toReversed()) {
      if (checkpoint.step >= before) continue;
      const state = await unlessDamaged(this.#load(checkpoint));
      if (state) return state;
      this.#attempt.warn(`The checkpoint of step ${checkpoint.step} was damaged, so the steps up to it were replayed.`);
    }
    return { step: 0, methods: {}, rateScale: 1, health: healthy() };
  }

  async afterStep(state: LoopState, seconds: number): Promise<void> {
    const { plan, signal } = this.#attempt;
    await this.snapshot(state, signal);
    const affordable = Math.min(MOST_SECONDS, Math.max(LEAST_SECONDS, WORK_PER_CHECKPOINT * this.#secondsPerSave));
    this.#pace.worked(seconds);
    if (this.#pace.isDue(plan.recipe.durability.checkpointSeconds ?? affordable)) await this.#save(state, signal);
  }

  /** Commits the samples of the step in hand, then a checkpoint if one fits the notice. Neither is needed to resume. */
  async beforeStopping(state: LoopState, deadline: number): Promise<void> {
    await this.#attempt.parts.commit();
    const left = deadline - Date.now();
    if (state.step <= (this.#sound?.step ?? 0) || 1500 * this.#secondsPerSave > left) return;
    const signal = AbortSignal.timeout(Math.min(left, 2 ** 31 - 1));
    await this.snapshot(state, signal);
    await this.#save(state, signal);
  }

  /** The first step whose snapshot no longer verifies. Replaying through it takes that snapshot again. */
  async firstDamagedSnapshot(): Promise<number | undefined> {
    const { claim, signal } = this.#attempt;
    let first: number | undefined;
    for (const [step, blob] of Object.entries(claim.state.snapshots)) {
      if (await areIntact(claim.store, [blob], signal)) continue;
      this.#damaged.add(blob.key);
      first ??= Number(step);
    }
    return first;
  }

  async saveWeights(name: string, signal: AbortSignal): Promise<BlobRef> {
    const weights = join(this.#attempt.scratch, 'weights');
    await this.#engine.save(POLICY, { weights }, signal);
    return this.#store(name, weights, signal);
  }

  async #load(checkpoint: Checkpoint): Promise<LoopState> {
    const { claim, signal } = this.#attempt;
    const local = ({ key, sha256 }: BlobRef): Promise<string> => claim.store.localFile(key, sha256, signal);
    const state = await readJsonBlob<LoopState>(claim.store, checkpoint.state);
    const files = { weights: await local(checkpoint.weights), optimizer: await local(checkpoint.optimizer) };
    await this.#engine.load(POLICY, files, signal);
    this.#sound = checkpoint;
    this.#soundKept = state.kept;
    return state;
  }

  /** Takes the step's snapshot, if extrapolation or a method wants one and there is no sound one yet. */
  async snapshot({ step, kept }: LoopState, signal: AbortSignal): Promise<void> {
    const { claim, stage } = this.#attempt;
    const taken = claim.state.snapshots[step];
    const isWanted = kept?.includes(step) || isSnapshotStep(stage.settings, step, this.#steps);
    if (taken ? !this.#damaged.has(taken.key) : !isWanted) return;
    const blob = await this.saveWeights(`snapshot-${step}.safetensors`, signal);
    await claim.commit({ type: 'snapshot', step, blob, adds: [blob.key], drops: keysOf(taken) });
  }

  /** Without the weights that methods had let go of by the sound checkpoint, since no replay starts before it. */
  #liveSnapshots(): LogState['snapshots'] {
    const { claim, stage } = this.#attempt;
    const isLive = (step: number): boolean =>
      !this.#soundKept ||
      step > this.#sound!.step ||
      this.#soundKept.includes(step) ||
      isSnapshotStep(stage.settings, step, this.#steps);
    return Object.fromEntries(Object.entries(claim.state.snapshots).filter(([step]) => isLive(Number(step))));
  }

  /** Keeps the new checkpoint and the sound one before it. The others are deleted only after the commit. */
  async #save(state: LoopState, signal: AbortSignal): Promise<void> {
    const { claim, scratch } = this.#attempt;
    const elapsed = stopwatch();
    const files = { weights: join(scratch, 'weights'), optimizer: join(scratch, 'optimizer') };
    await this.#engine.save(POLICY, files, signal);
    const checkpoint: Checkpoint = {
      step: state.step,
      weights: await this.#store(`checkpoint-${state.step}-weights.safetensors`, files.weights, signal),
      optimizer: await this.#store(`checkpoint-${state.step}-optimizer.safetensors`, files.optimizer, signal),
      state: await claim.saveBytes(`checkpoint-${state.step}-state.json.gz`, packJson(state)),
    };
    const kept = this.#sound ? [this.#sound, checkpoint] : [checkpoint];
    const before = { ...claim.state, snapshots: this.#liveSnapshots() };
    const live = new Set(keysOf([kept, before.snapshots]));
    const drops = keysOf([claim.state.checkpoints, claim.state.snapshots]).filter((key) => !live.has(key));
    await claim.commit({ type: 'checkpoint', kept, before, adds: keysOf(checkpoint), drops });
    this.#sound = checkpoint;
    this.#soundKept = state.kept;
    this.#secondsPerSave = elapsed();
    this.#pace.saved();
  }

  async #store(name: string, file: string, signal: AbortSignal): Promise<BlobRef> {
    const blob = await this.#attempt.claim.saveFile(name, file, signal);
    await rm(file);
    return blob;
  }
}
