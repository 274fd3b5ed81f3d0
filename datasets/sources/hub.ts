/** Data files in a dataset repository of the Hugging Face hub. */
import { posix } from 'node:path';
import { InputError } from '../../core/errors.ts';
import { atCommit, hubRemote, listFiles, type Repository, requireReadable } from '../../infra/hub-repository.ts';
import { cachedDownload, fixedPart, matching, type Source } from './source.ts';

function parse(location: string): { repository: Repository; path: string } {
  // hf://datasets/OWNER/NAME[@REVISION][/PATH]. A revision such as refs/convert/parquet has slashes of its own.
  const [, id, revision = 'main', path = ''] =
    /^hf:\/\/datasets\/(\w[\w.-]*\/\w[\w.-]*)(?:@(refs\/(?:convert|pr)\/\w+|[^/]+))?(?:\/(.*))?$/.exec(location) ?? [];
  if (!id) throw new InputError(`${location} should look like hf://datasets/OWNER/NAME[@REVISION]/PATH.`);
  return { repository: { kind: 'dataset', id, revision: revision.replace(/%2F/gi, '/') }, path };
}

export const hubSource: Source = {
  async list(pattern, access) {
    const { repository, path } = parse(pattern);
    const root = `hf://datasets/${repository.id}`;
    const fixed = fixedPart(path);
    access.check(`${root}/${fixed}`);
    const commit = await atCommit(repository);
    // Only a folder can be listed, and a name without wildcards may be a file's.
    const folder = fixed === path ? posix.dirname(path).replace(/^\.$/, '') : fixed;
    const files = matching(await listFiles(commit, { folder }), path);
    for (const file of files) access.check(`${root}/${file.path}`);
    if (commit.isGated && files[0]) await requireReadable(commit, files[0].path);
    return files.map(({ path, size, version }) => ({ location: `${root}@${commit.revision}/${path}`, size, version }));
  },

  fetch(file, signal) {
    const { repository, path } = parse(file.location);
    return cachedDownload(file, hubRemote(repository, path, file.version), signal);
  },
};
