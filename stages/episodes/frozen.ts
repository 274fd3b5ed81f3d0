import type { Completion, SampleRequest } from '../../core/engine.ts';
import { sha256 } from '../../infra/files.ts';
import type { Workspace } from '../attempt/attempt.ts';
import type { FrozenModel } from '../attempt/models.ts';
import type { Played } from './episode.ts';
import { play, type Table } from './play.ts';

/** One batch of a frozen model's answers. Each turn of an episode is a part; single answers are the caller's to keep. */
export async function playFrozen(
  workspace: Workspace,
  model: FrozenModel,
  requests: SampleRequest[],
  { text, tasks }: Pick<Table<SampleRequest>, 'text' | 'tasks'>,
): Promise<Played[][]> {
  async function sample(turn: SampleRequest[]): Promise<Completion[][]> {
    const { engine, models } = await model.load();
    return engine.sample({ models, requests: turn }, workspace.signal);
  }
  if (!tasks.some((task) => text.chat(task).turns)) return requests.length > 0 ? sample(requests) : [];
  return play(workspace, requests, {
    text,
    tasks,
    decode: (turn) => workspace.parts.once(`turn ${sha256(JSON.stringify([model.id, turn]))}`, () => sample(turn)),
  });
}
