import { InputError } from '../../core/errors.ts';
import type { PinnedFile } from '../../core/recipe/dataset-spec.ts';
import type { Access } from '../../infra/access.ts';
import type { Remote } from '../../infra/download.ts';
import { atCommit, hubRemote, listFiles, requireReadable } from '../../infra/hub-repository.ts';
import type { Origin } from './origin.ts';

export async function hubOrigin(source: string, access: Access): Promise<Origin> {
  const [, id, revision = 'main'] = /^(?:hf:\/\/)?(\w[\w.-]*(?:\/\w[\w.-]*)?)(?:@(\w\S*))?$/.exec(source) ?? [];
  if (!id)
    throw new InputError(
      `The model ${source} is not a hub id (ORG/NAME or ORG/NAME@REVISION), a folder or an s3:// URL.`,
    );
  access.check(`hf://${id}`);
  const commit = await atCommit({ kind: 'model', id, revision: revision.replace(/%2F/gi, '/') });
  if (commit.isGated) await requireReadable(commit, 'config.json');
  const files = new Map((await listFiles(commit)).map((file) => [file.path, file]));
  return {
    source: id,
    revision: commit.revision,
    names: [...files.keys()],
    async pin(name) {
      const { size, version } = files.get(name)!;
      return { location: `hf://${id}@${commit.revision}/${name}`, size, version };
    },
  };
}

export function hubModelFile({ location, version }: PinnedFile): Remote {
  const [, id = '', revision = '', name = ''] = /^hf:\/\/([^@]+)@(\w+)\/(.+)$/.exec(location) ?? [];
  return hubRemote({ kind: 'model', id, revision }, name, version);
}
