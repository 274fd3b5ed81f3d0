import type { FrozenModel } from '../../attempts/models.ts';
import { stopwatch } from '../../attempts/pace.ts';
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
  type ShardOrder,
  shardEntry,
} from './shard.ts';

const DEFAULT_BATCHES = 4;
/** Below it, starting a process costs more than a shard's work. */
const TOY_BYTES = 20e6;
/** What is left over goes into the next round. */
const MOST_SHARDS = 100_000;
const PIECES_AVERAGED = 8;

export interface MapOptions<Output> {
  /** For the progress line, such as `scoring rl on test`. */
  doing: string;
  /** The model that the pieces sample from. */
  model: Pick<FrozenModel, 'id' | 'files'>;
  /** Sees each output in order. If it throws, none is kept for the next attempt. */
  check?(output: Output, index: number): void;
}

/**
 * Does a stage's pieces of work here, or has them done by shard activities. The outputs are the same either way.
 *
 * A stage gives its worker up while shards run. So a call that lacks their results is suspended, as a call in a
 * workflow is: it stays pending in this attempt, and returns in the attempt that follows the shards.
 */
export class Shards {
  readonly #workspace: Workspace;
  readonly #mailbox: Mailbox | undefined;
  readonly #orders: ShardOrder[] = [];
  /** What to call when a piece of work is suspended: one for each `unlessSuspended` that is open, innermost last. */
  readonly #onSuspended: (() => void)[] = [];
  #done?: Promise<Set<string>>;

  /** Without mailbox there is no other worker, and all is done here. */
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
      this.#want(missing, options);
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

  /** As `map`, with no other worker's help. */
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

  /** What `work` gives, or undefined once it is suspended. */
  async unlessSuspended<Result>(work: () => Promise<Result>): Promise<{ result: Result } | undefined> {
    const suspended = new Promise<undefined>((resolve) => this.#onSuspended.push(() => resolve(undefined)));
    try {
      return await Promise.race([work().then((result) => ({ result })), suspended]);
    } finally {
      this.#onSuspended.pop();
    }
  }

  /** `work` on each item in turn. It goes on past those that are suspended, so that all their shards are one round. */
  async each<Item, Result>(items: Iterable<Item>, work: (item: Item) => Promise<Result>): Promise<Result[]> {
    const ends = [];
    for (const item of items) ends.push(await this.unlessSuspended(() => work(item)));
    return ends.every((end) => end !== undefined) ? ends.map(({ result }) => result) : this.#suspend();
  }

  both<A, B>(first: () => Promise<A>, second: () => Promise<B>): Promise<[A, B]> {
    return this.each<() => Promise<A | B>, A | B>([first, second], (work) => work()) as Promise<[A, B]>;
  }

  /** Stores the orders of all that is wanted, for the workflow to hand out. */
  async order(): Promise<StageEnd & { kind: 'shards' }> {
    const orders = this.#orders;
    const round = sha256(JSON.stringify(orders.map(({ pieces }) => pieces.map(({ slot }) => slot)))).slice(0, 16);
    await mapConcurrently(orders, (order, index) => {
      this.#workspace.signal.throwIfAborted();
      this.#workspace.progress({ doing: 'ordering shards', step: index, steps: orders.length });
      return this.#mailbox!.put(shardEntry(round, index), order);
    });
    return { kind: 'shards', round, count: orders.length };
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

  #want(pieces: Piece[], { doing, model }: MapOptions<never>): void {
    for (const piece of pieces) {
      const last = this.#orders.at(-1);
      if (last?.models === model.id && last.pieces.length < (this.#batches ?? DEFAULT_BATCHES)) last.pieces.push(piece);
      else if (this.#orders.length < MOST_SHARDS) this.#orders.push({ models: model.id, doing, pieces: [piece] });
    }
  }
}
