import pLimit from 'p-limit';
import { copyOf } from '../core/json.ts';
import type { AssistJob, ShardJob } from '../core/temporal/job.ts';
import { sha256 } from '../infra/files.ts';
import { declareEngine } from '../sampling/shards/engines.ts';
import { shardKinds } from '../sampling/shards/kinds.ts';
import { overlapping, type PieceResult, type ShardOrder, shardEntry } from '../sampling/shards/shard.ts';
import { Mailbox } from '../store/mailbox.ts';
import { SamplingWorker } from '../training/async/remote-sampler.ts';
import { fingerprintOf, openWorkspace, readInputs, type StageHost } from './open-workspace.ts';
import { refuseChangedPlugins } from './plugin-check.ts';
import { currentPlan } from './stage-end.ts';
import type { Once, Workspace } from './workspace.ts';

/** To the store. Thousands of answers may be in hand. */
const REQUESTS_AT_ONCE = 32;

/** With no log to commit to, each part is a slot, so that a short life still adds something. */
function partsIn(mailbox: Mailbox): Once {
  const inTurn = pLimit(REQUESTS_AT_ONCE);
  return {
    async once<T>(key: string, work: () => Promise<T>, isWorthKeeping = (_value: T): boolean => true): Promise<T> {
      const name = `parts/${sha256(key)}`;
      const stored = await inTurn(() => mailbox.read<{ value: T }>(name));
      if (stored) return stored.value;
      const made = copyOf({ value: ((await work()) ?? null) as T });
      return (isWorthKeeping(made.value) ? await inTurn(() => mailbox.settle(name, made)) : made).value;
    },
  };
}

/** Works for a stage that another process holds. It lasts for several activities, and keeps its model loaded. */
export class RemoteWorker {
  readonly #workspace: Workspace;
  readonly #mailbox: Mailbox;
  readonly #warnings: string[];
  #models?: string;
  #sampler?: SamplingWorker;

  private constructor(workspace: Workspace, mailbox: Mailbox, warnings: string[]) {
    this.#workspace = workspace;
    this.#mailbox = mailbox;
    this.#warnings = warnings;
  }

  static async open(job: AssistJob, host: StageHost): Promise<RemoteWorker> {
    const plan = await currentPlan(host.store, job);
    const stage = plan.stages.find(({ name }) => name === job.stage)!;
    await refuseChangedPlugins(stage, job.run, host.plugins);
    const mailbox = new Mailbox(host.store, { run: job.run, stage: job.stage });
    const known = { run: job.run, plan, stage, inputs: await readInputs(host.store, job.run, stage) };
    const { workspace, warnings } = openWorkspace(host, { ...known, parts: partsIn(mailbox) });
    await declareEngine(mailbox, await fingerprintOf(plan, stage));
    return new RemoteWorker(workspace, mailbox, warnings);
  }

  /** A missing order is no error: the stage orders again whatever it still lacks. */
  async shard({ round, index }: ShardJob): Promise<void> {
    const order = await this.#mailbox.read<ShardOrder>(shardEntry(round, index));
    if (!order) return;
    if (order.models !== this.#models) await this.#workspace.models.close();
    this.#models = order.models;
    let step = 0;
    await overlapping(this.#workspace, order.pieces, async ({ slot, kind, input }, workspace) => {
      workspace.progress({ doing: order.doing, step, steps: order.pieces.length });
      if (!(await this.#mailbox.read(slot))) {
        const output = await (await shardKinds[kind]!()).run(workspace, input as never);
        await this.#mailbox.put(slot, { output, warnings: this.#warnings } satisfies PieceResult);
      }
      step += 1;
    });
  }

  sample(job: AssistJob): Promise<void> {
    this.#sampler ??= new SamplingWorker(this.#workspace, this.#mailbox);
    return this.#sampler.serve(job);
  }

  async close(): Promise<void> {
    await this.#workspace.data.close();
    await this.#workspace.models.close();
  }
}
