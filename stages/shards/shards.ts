import type { StageEnd } from '../../core/job.ts';
import { copyOf } from '../../core/json.ts';
import { sum } from '../../core/statistics.ts';
import { sha256 } from '../../infra/files.ts';
import { inWaves, type Slots } from '../../infra/store/slots.ts';
import type { Workspace } from '../attempt/attempt.ts';
import type { FrozenModel } from '../attempt/models.ts';
import { stopwatch } from '../attempt/pace.ts';
import { orderSlot, type Piece, type PieceResult, RESULTS, type ShardKind, type ShardOrder } from './shard.ts';

const DEFAULT_BATCHES = 4;
/** Below it, starting a process costs more than a shard's work. */
const TOY_BYTES = 20e6;
/** What is left over goes into the next round. */
const MOST_SHARDS = 100_000;

/** Ends an attempt whose next step needs results that shards have yet to give. */
export class ShardsWanted extends Error {
  override name = 'ShardsWanted';
}

export interface MapOptions<Output> {
  /** For the progress line, such as `scoring rl on test`. */
  doing: string;
  /** The model that the pieces sample from. */
  model: Pick<FrozenModel, 'id' | 'files'>;
  /** Sees each output in order. If it throws, none is kept for the next attempt. */
  check?(output: Output, index: number): void;
}

/** Does a stage's pieces of work here, or has them done by shard activities. The outputs are the same either way. */
export class Shards {
  readonly #workspace: Workspace;
  readonly #slots: Slots | undefined;
  readonly #orders: ShardOrder[] = [];
  #done?: Promise<Set<string>>;

  /** Without slots there is no other worker, and all is done here. */
  constructor(workspace: Workspace, slots: Slots | undefined) {
    this.#workspace = workspace;
    this.#slots = slots;
  }

  /** Whether other workers will be asked to sample from this model. */
  spreads({ files }: Pick<FrozenModel, 'files'>): boolean {
    const isToy = sum(Object.values(files).map(({ size }) => size)) < TOY_BYTES;
    return this.#slots !== undefined && (this.#batches !== undefined || !isToy);
  }

  /** An output for each input. It may throw ShardsWanted: let that pass, and the next attempt gets them. */
  async map<Input, Output>(
    kind: ShardKind<Input, Output>,
    inputs: readonly Input[],
    options: MapOptions<Output>,
  ): Promise<Output[]> {
    if (!this.spreads(options.model)) return this.here(kind, inputs, options);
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
    if (missing.length > 0) throw this.#want(missing, options);
    try {
      for (const [index, result] of results.entries()) options.check?.(result!.output as Output, index);
    } catch (error) {
      await this.#slots!.remove(pieces.map(({ slot }) => slot));
      throw error;
    }
    for (const warning of results.flatMap((result) => result!.warnings)) this.#workspace.warn(warning);
    return results.map((result) => result!.output as Output);
  }

  /** As `map`, with no other worker's help. */
  async here<Input, Output>(
    kind: ShardKind<Input, Output>,
    inputs: readonly Input[],
    { doing, check }: MapOptions<Output>,
  ): Promise<Output[]> {
    const outputs: Output[] = [];
    let seconds = 0;
    for (const [step, input] of inputs.entries()) {
      const steps = inputs.length;
      this.#workspace.progress({ doing, step, steps, ...(step > 0 && { secondsLeft: seconds * (steps - step) }) });
      const elapsed = stopwatch();
      outputs.push(copyOf(await kind.run(this.#workspace, input)));
      // The latest piece counts for half, since those that an earlier attempt committed take no time.
      seconds = step === 0 ? elapsed() : (seconds + elapsed()) / 2;
      check?.(outputs.at(-1)!, step);
    }
    return outputs;
  }

  /** `work` on each item in turn. It goes on past those that want shards, so that all of theirs run in one round. */
  async each<Item, Result>(items: Iterable<Item>, work: (item: Item) => Promise<Result>): Promise<Result[]> {
    const results: Result[] = [];
    let wanted: ShardsWanted | undefined;
    for (const item of items) {
      try {
        results.push(await work(item));
      } catch (error) {
        if (!(error instanceof ShardsWanted)) throw error;
        wanted = error;
      }
    }
    if (wanted) throw wanted;
    return results;
  }

  both<A, B>(first: () => Promise<A>, second: () => Promise<B>): Promise<[A, B]> {
    return this.each<() => Promise<A | B>, A | B>([first, second], (work) => work()) as Promise<[A, B]>;
  }

  /** Stores the orders of all that is wanted, for the workflow to hand out. */
  async order(): Promise<StageEnd & { kind: 'shards' }> {
    const orders = this.#orders;
    const round = sha256(JSON.stringify(orders.map(({ pieces }) => pieces.map(({ slot }) => slot)))).slice(0, 16);
    await inWaves(orders, (order, index) => {
      this.#workspace.signal.throwIfAborted();
      this.#workspace.progress({ doing: 'ordering shards', step: index, steps: orders.length });
      return this.#slots!.put(orderSlot(round, index), order);
    });
    return { kind: 'shards', round, count: orders.length };
  }

  get #batches(): number | undefined {
    const { settings } = this.#workspace.stage;
    return 'shardBatches' in settings ? settings.shardBatches : undefined;
  }

  async #read(pieces: Piece[]): Promise<(PieceResult | undefined)[]> {
    this.#done ??= this.#slots!.names(RESULTS).then((names) => new Set(names));
    const done = await this.#done;
    return inWaves(pieces, async ({ slot }) => (done.has(slot) ? this.#slots!.read<PieceResult>(slot) : undefined));
  }

  #want(pieces: Piece[], { doing, model }: MapOptions<never>): ShardsWanted {
    for (const piece of pieces) {
      const last = this.#orders.at(-1);
      if (last?.models === model.id && last.pieces.length < (this.#batches ?? DEFAULT_BATCHES)) last.pieces.push(piece);
      else if (this.#orders.length < MOST_SHARDS) this.#orders.push({ models: model.id, doing, pieces: [piece] });
    }
    return new ShardsWanted();
  }
}
