import type { FrozenModel } from '../../attempts/models.ts';
import { stopwatch } from '../../attempts/save-timer.ts';
import type { Workspace } from '../../attempts/workspace.ts';
import { copyOf } from '../../core/json.ts';
import { sum } from '../../core/statistics.ts';
import type { StageEnd } from '../../core/temporal/job.ts';
import { sha256 } from '../../infra/files.ts';
import { mapConcurrently } from '../../store/concurrency.ts';
import type { Mailbox } from '../../store/mailbox.ts';
import {
  overlapping,
  type Piece,
  type PieceResult,
  RESULTS,
  type ShardKind,
  type ShardRequest,
  shardEntry,
} from './shard.ts';

const DEFAULT_BATCHES = 4;
/** For a model smaller than this, starting a process costs more than a shard's work. */
const TOY_BYTES = 20e6;
/** Per round. Pieces beyond this are requested in the next round. */
const MAX_SHARDS = 100_000;
/** The time left is estimated from about this many recent pieces. */
const PIECES_AVERAGED = 8;

export interface MapOptions<Output> {
  /** For the progress line, such as `scoring rl on test`. */
  doing: string;
  /** The model that the pieces sample from. */
  model: Pick<FrozenModel, 'id' | 'files'>;
  /** Called with each output in order. If it throws, the shards' results are deleted, so that they are redone. */
  check?(output: Output, index: number): void;
}

/**
 * Does a stage's pieces of work here, or has them done by shard activities. The outputs are the same either way.
 *
 * A stage frees its worker while shards run. So a `map` whose results are missing is suspended: its promise never
 * settles, and the attempt ends by asking the workflow for shards. The next attempt runs the stage's code again, and
 * this time the same call finds its results in the mailbox.
 */
export class Shards {
  readonly #workspace: Workspace;
  readonly #mailbox: Mailbox | undefined;
  readonly #requests: ShardRequest[] = [];
  /** What to call when a piece of work is suspended: one for each `unlessSuspended` that is open, innermost last. */
  readonly #onSuspended: (() => void)[] = [];
  #done?: Promise<Set<string>>;

  /** Without a mailbox there is no other worker, and everything runs in this process. */
  constructor(workspace: Workspace, mailbox: Mailbox | undefined) {
    this.#workspace = workspace;
    this.#mailbox = mailbox;
  }

  /** Whether other workers will be asked to sample from this model. */
  spreads({ files }: Pick<FrozenModel, 'files'>): boolean {
    const isToy = sum(Object.values(files).map(({ size }) => size)) < TOY_BYTES;
    return this.#mailbox !== undefined && (this.#batches !== undefined || !isToy);
  }

  /** An output for each input. */
  async map<Input, Output>(
    kind: ShardKind<Input, Output>,
    inputs: readonly Input[],
    options: MapOptions<Output>,
  ): Promise<Output[]> {
    if (!this.spreads(options.model)) return this.#here(kind, inputs, options);
    const { version } = this.#workspace.data;
    const pieces = inputs.map(
      (input): Piece => ({
        slot: RESULTS + sha256(JSON.stringify([kind.name, version, input])),
        kind: kind.name,
        input,
      }),
    );
    this.#workspace.progress({ doing: options.doing });
    const results = await this.#read(pieces);
    const missing = pieces.filter((_piece, i) => !results[i]);
    if (missing.length > 0) {
      this.#request(missing, options);
      return this.#suspend();
    }
    try {
      for (const [index, result] of results.entries()) options.check?.(result!.output as Output, index);
    } catch (error) {
      await this.#mailbox!.remove(pieces.map(({ slot }) => slot));
      throw error;
    }
    for (const warning of results.flatMap((result) => result!.warnings)) this.#workspace.warn(warning);
    return results.map((result) => result!.output as Output);
  }

  /** As `map`, but always in this process. */
  async #here<Input, Output>(
    kind: ShardKind<Input, Output>,
    inputs: readonly Input[],
    { doing, check }: MapOptions<Output>,
  ): Promise<Output[]> {
    const steps = inputs.length;
    let [step, seconds, elapsed] = [0, 0, stopwatch()];
    this.#workspace.progress({ doing, step, steps });
    const run = async (input: Input, workspace: Workspace): Promise<Output> => {
      const output = copyOf(await kind.run(workspace, input));
      // Recent pieces count for most, since those that an earlier attempt committed take no time.
      seconds += (elapsed() - seconds) / Math.min(++step, PIECES_AVERAGED);
      elapsed = stopwatch();
      if (step < steps) workspace.progress({ doing, step, steps, secondsLeft: seconds * (steps - step) });
      return output;
    };
    return overlapping(this.#workspace, inputs, run, check);
  }

  /** The result of `work`, or undefined if it is suspended to wait for shards. */
  async unlessSuspended<Result>(work: () => Promise<Result>): Promise<{ result: Result } | undefined> {
    const suspended = new Promise<undefined>((resolve) => this.#onSuspended.push(() => resolve(undefined)));
    try {
      return await Promise.race([work().then((result) => ({ result })), suspended]);
    } finally {
      this.#onSuspended.pop();
    }
  }

  /**
   * Runs `work` on each item in turn. It carries on past suspended items, so that all their shards run in one round.
   */
  async each<Item, Result>(items: Iterable<Item>, work: (item: Item) => Promise<Result>): Promise<Result[]> {
    const ends = [];
    for (const item of items) ends.push(await this.unlessSuspended(() => work(item)));
    return ends.every((end) => end !== undefined) ? ends.map(({ result }) => result) : this.#suspend();
  }

  both<A, B>(first: () => Promise<A>, second: () => Promise<B>): Promise<[A, B]> {
    return this.each<() => Promise<A | B>, A | B>([first, second], (work) => work()) as Promise<[A, B]>;
  }

  /** Stores the requests for all missing pieces, and returns what the workflow needs to start their shards. */
  async publish(): Promise<StageEnd & { kind: 'shards' }> {
    const requests = this.#requests;
    const round = sha256(JSON.stringify(requests.map(({ pieces }) => pieces.map(({ slot }) => slot)))).slice(0, 16);
    await mapConcurrently(requests, (request, index) => {
      this.#workspace.signal.throwIfAborted();
      this.#workspace.progress({ doing: 'requesting shards', step: index, steps: requests.length });
      return this.#mailbox!.put(shardEntry(round, index), request);
    });
    return { kind: 'shards', round, count: requests.length };
  }

  #suspend(): Promise<never> {
    this.#onSuspended.at(-1)!();
    return new Promise(() => {});
  }

  get #batches(): number | undefined {
    const { settings } = this.#workspace.stage;
    return 'shardBatches' in settings ? settings.shardBatches : undefined;
  }

  async #read(pieces: Piece[]): Promise<(PieceResult | undefined)[]> {
    this.#done ??= this.#mailbox!.names(RESULTS).then((names) => new Set(names));
    const done = await this.#done;
    return mapConcurrently(pieces, async ({ slot }) =>
      done.has(slot) ? this.#mailbox!.read<PieceResult>(slot) : undefined,
    );
  }

  #request(pieces: Piece[], { doing, model }: MapOptions<never>): void {
    for (const piece of pieces) {
      const last = this.#requests.at(-1);
      if (last?.models === model.id && last.pieces.length < (this.#batches ?? DEFAULT_BATCHES)) last.pieces.push(piece);
      else if (this.#requests.length < MAX_SHARDS) this.#requests.push({ models: model.id, doing, pieces: [piece] });
    }
  }
}
