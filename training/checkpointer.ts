import { copyFile, link, rm } from 'node:fs/promises';
import { join } from 'node:path';
import type { Attempt } from '../attempts/attempt.ts';
import { Pace, stopwatch } from '../attempts/pace.ts';
import type { Learner, StateFiles } from '../core/interfaces/engine.ts';
import type { BlobRef } from '../core/runs/blob.ts';
import type { TrainingSettings } from '../core/runs/plan.ts';
import type { Checkpoint, LogState, Metrics } from '../core/runs/records.ts';
import type { MethodStates } from '../methods/compose.ts';
import { areIntact, blobsIn, packJson, readJsonBlob, unlessDamaged } from '../store/blobs.ts';
import type { Version, Versions } from './async/versions.ts';
import type { Health } from './health.ts';
import { healthy } from './health.ts';
import { POLICY } from './policy.ts';
import { isSnapshotStep } from './schedule.ts';

/** Checkpoints hold training up for about 1% of its time, within these bounds on the work that a kill can lose. */
const WORK_PER_PAUSE = 100;
const [LEAST_SECONDS, MOST_SECONDS] = [2, 600];
/** So that the store is mostly free for the journal. */
const WORK_PER_SAVE = 10;
/** A save that is quicker than this is simply waited for. */
const QUICK_SECONDS = 0.5;
/** Weights and Adam's two moments in fp32, at a cautious 200 MB/s to the store, until a checkpoint has been timed. */
const SECONDS_PER_WEIGHT = 12 / 200e6;

/** With the weights and the optimizer, this is all that a checkpoint holds. It is JSON. */
export interface LoopState {
  /** Steps taken. */
  step: number;
  methods: MethodStates;
  rateScale: number;
  health: Health;
  /** Why a method ended the stage. */
  stopped?: string;
  /** The steps whose weights the methods may still ask for. Absent if they have never wanted any. */
  kept?: number[];
  /** What the methods measured before the first step. */
  atStart?: Metrics;
  /** The step whose weights the stage leaves, if a method has chosen one. */
  best?: number;
}

const keysOf = (value: unknown): string[] => blobsIn(value).map((blob) => blob.key);

/** Saves and restores the weights, the optimizer and the loop's state, and takes the snapshots. */
export class Checkpointer {
  readonly #attempt: Attempt<TrainingSettings>;
  readonly #learner: Learner;
  readonly #steps: number;
  readonly #pace: Pace;
  readonly #damaged = new Set<string>();
  readonly #versions: Versions;
  /** How long the last checkpoint took, and how much of that training had to wait. */
  #seconds: { save: number; pause: number };
  /** The checkpoint that was last loaded or saved, and the steps whose weights a replay from it may ask for. */
  #sound?: { checkpoint: Checkpoint; kept?: number[] };
  /** The checkpoint that is on its way to the store, while training goes on. */
  #storing?: { done: Promise<void>; isOver: boolean };

  constructor(
    attempt: Attempt<TrainingSettings>,
    learner: Learner,
    versions: Versions,
    size: { steps: number; trainedWeights: number },
  ) {
    this.#attempt = attempt;
    this.#learner = learner;
    this.#steps = size.steps;
    this.#pace = new Pace(attempt.claim.state.claimsSinceCheckpoint > 2);
    this.#versions = versions;
    this.#seconds = { save: size.trainedWeights * SECONDS_PER_WEIGHT, pause: 0 };
  }

  /** Loads the newest checkpoint before a step that verifies. With none, the model must be as it was opened. */
  async restore(before = Number.POSITIVE_INFINITY): Promise<LoopState> {
    this.#sound = undefined;
    for (const checkpoint of this.#attempt.claim.state.checkpoints.toReversed()) {
      if (checkpoint.step >= before) continue;
      const state = await unlessDamaged(this.#load(checkpoint));
      if (state) return state;
      this.#attempt.warn(`The checkpoint of step ${checkpoint.step} was damaged, so the steps up to it were replayed.`);
    }
    await this.#versions.restore([]);
    return { step: 0, methods: {}, rateScale: 1, health: healthy() };
  }

  async afterStep(state: LoopState, seconds: number): Promise<void> {
    const { plan, signal } = this.#attempt;
    await this.snapshot(state, signal);
    if (this.#storing?.isOver) await this.settle();
    const { save, pause } = this.#seconds;
    const affordable = Math.min(MOST_SECONDS, Math.max(LEAST_SECONDS, WORK_PER_PAUSE * pause, WORK_PER_SAVE * save));
    this.#pace.worked(seconds);
    if (!this.#pace.isDue(plan.recipe.durability.checkpointSeconds ?? affordable)) return;
    // A hasty pace means short lives, which an upload that shares the processor might never fit.
    await this.#save(state, signal, { wait: save < QUICK_SECONDS || !this.#pace.isSettled(affordable) });
  }

  /** Waits for the checkpoint that is being stored, and throws if that failed. */
  async settle(): Promise<void> {
    const storing = this.#storing;
    this.#storing = undefined;
    await storing?.done;
  }

  /** Commits the samples of the step in hand, then a checkpoint if one fits the notice. Neither is needed to resume. */
  async beforeStopping(state: LoopState, deadline: number): Promise<void> {
    await this.#attempt.parts.commit();
    await this.settle().catch(() => {});
    const left = deadline - Date.now();
    if (state.step <= (this.#sound?.checkpoint.step ?? 0) || 1500 * this.#seconds.save > left) return;
    const signal = AbortSignal.timeout(Math.min(left, 2 ** 31 - 1));
    await this.snapshot(state, signal);
    await this.#save(state, signal, { wait: true });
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
    await this.#learner.save(POLICY, { weights }, signal);
    return this.#store(name, weights, signal);
  }

  async #load(checkpoint: Checkpoint): Promise<LoopState> {
    const { claim, signal } = this.#attempt;
    const local = ({ key, sha256 }: BlobRef): Promise<string> => claim.store.localFile(key, sha256, signal);
    const state = await readJsonBlob<LoopState>(claim.store, checkpoint.state);
    const files = { weights: await local(checkpoint.weights), optimizer: await local(checkpoint.optimizer) };
    const earlier = [];
    for (const { step, weights, methods } of checkpoint.earlier ?? []) {
      const fetch = async (file: string): Promise<void> => copyFile(await local(weights), file);
      earlier.push({ step, methods: await readJsonBlob<MethodStates>(claim.store, methods), fetch });
    }
    await this.#versions.restore(earlier);
    await this.#learner.load(POLICY, files, signal);
    this.#sound = { checkpoint, kept: state.kept };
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
      !this.#sound?.kept ||
      step > this.#sound.checkpoint.step ||
      this.#sound.kept.includes(step) ||
      isSnapshotStep(stage.settings, step, this.#steps);
    return Object.fromEntries(Object.entries(claim.state.snapshots).filter(([step]) => isLive(Number(step))));
  }

  /** Training waits only until the files are on the local disk, unless told to wait for the store too. */
  async #save(state: LoopState, signal: AbortSignal, { wait }: { wait: boolean }): Promise<void> {
    await this.settle();
    const elapsed = stopwatch();
    const local = (name: string): string => join(this.#attempt.scratch, `checkpoint-${state.step}-${name}`);
    const files = { weights: local('weights'), optimizer: local('optimizer') };
    await this.#learner.save(POLICY, files, signal);
    const earlier = [];
    for (const version of this.#versions.earlier) {
      const file = local(`version-${version.step}`);
      await rm(file, { force: true });
      await link(version.file, file);
      earlier.push({ ...version, file });
    }
    this.#pace.saved();
    const pause = elapsed();
    const done = this.#commit(state, files, earlier, signal).then(() => {
      this.#seconds = { save: elapsed(), pause: wait && elapsed() < QUICK_SECONDS ? elapsed() : pause };
    });
    const storing = { done, isOver: false };
    this.#storing = storing;
    done.finally(() => Object.assign(storing, { isOver: true })).catch(() => {});
    if (wait) await this.settle();
  }

  /** Keeps the new checkpoint and the sound one before it. The others are deleted only after the commit. */
  async #commit(state: LoopState, files: Required<StateFiles>, earlier: Version[], signal: AbortSignal): Promise<void> {
    const { claim } = this.#attempt;
    const name = (part: string): string => `checkpoint-${state.step}-${part}`;
    const checkpoint: Checkpoint = {
      step: state.step,
      weights: await this.#store(name('weights.safetensors'), files.weights, signal),
      optimizer: await this.#store(name('optimizer.safetensors'), files.optimizer, signal),
      state: await claim.saveBytes(name('state.json.gz'), packJson(state)),
    };
    for (const { step, file, methods } of earlier) {
      checkpoint.earlier ??= [];
      checkpoint.earlier.push({
        step,
        weights: await this.#store(name(`version-${step}.safetensors`), file, signal),
        methods: await claim.saveBytes(name(`version-${step}.json.gz`), packJson(methods)),
      });
    }
    await claim.commit(() => {
      const kept = this.#sound ? [this.#sound.checkpoint, checkpoint] : [checkpoint];
      const before = { ...claim.state, snapshots: this.#liveSnapshots() };
      const live = new Set(keysOf([kept, before.snapshots]));
      const drops = keysOf([claim.state.checkpoints, claim.state.snapshots]).filter((key) => !live.has(key));
      return { type: 'checkpoint', kept, before, adds: keysOf(checkpoint), drops };
    });
    this.#sound = { checkpoint, kept: state.kept };
  }

  async #store(name: string, file: string, signal: AbortSignal): Promise<BlobRef> {
    const blob = await this.#attempt.claim.saveFile(name, file, signal);
    await rm(file);
    return blob;
  }
}
