import { createHash } from 'node:crypto';
import { createReadStream } from 'node:fs';
import { posix } from 'node:path';
import { HubApiError, listFiles } from '@huggingface/hub';
import type { PinnedFile } from '../../core/dataset-spec.ts';
import { InputError, messageOf } from '../../core/errors.ts';
import { fetchFromHub, hubEndpoint } from '../../infra/hub.ts';
import { cachedDownload, changedError, fixedPart, matching, type Source } from './source.ts';

function parse(location: string): { repo: string; revision: string; path: string } {
  const [, repo, revision = 'main', path = ''] =
    /^hf:\/\/datasets\/(\w[\w.-]*\/\w[\w.-]*)(?:@(refs\/(?:convert|pr)\/\w+|[^/]+))?(?:\/(.*))?$/.exec(location) ?? [];
  if (!repo) throw new InputError(`${location} should look like hf://datasets/OWNER/NAME[@REVISION]/PATH.`);
  return { repo, revision: revision.replace(/%2F/gi, '/'), path };
}

async function fetchOrRefuse(location: string, url: string, signal?: AbortSignal): Promise<Response> {
  const response = await fetchFromHub(url, { signal }).catch((error) => {
    signal?.throwIfAborted();
    throw new Error(
      `The hub at ${hubEndpoint()} cannot be reached for ${location}: ${messageOf(error.cause ?? error)}`,
    );
  });
  if (response.ok) return response;
  await response.body?.cancel();
  if (![401, 403, 404].includes(response.status))
    throw new Error(`The hub answered ${response.status} for ${location}.`);
  throw new InputError(
    `${location} is not on the hub, or is private or gated (${response.status}). Check the name, or set HF_TOKEN.`,
  );
}

/** The hub names a large file by its SHA-256, and a small one by its Git blob id. */
async function hasVersion(path: string, file: PinnedFile): Promise<boolean> {
  const hash = file.version.length === 64 ? createHash('sha256') : createHash('sha1').update(`blob ${file.size}\0`);
  for await (const chunk of createReadStream(path)) hash.update(chunk);
  return hash.digest('hex') === file.version;
}

async function listFolder(name: string, revision: string, path: string): Promise<(PinnedFile & { path: string })[]> {
  const entries = listFiles({
    repo: { type: 'dataset', name },
    revision,
    path,
    recursive: true,
    hubUrl: hubEndpoint(),
    fetch: (url) => fetchFromHub(url),
  });
  const files = [];
  try {
    for await (const { type, path, size, lfs, oid } of entries) {
      const location = `hf://datasets/${name}@${revision}/${path}`;
      if (type === 'file') files.push({ path, location, size: lfs?.size ?? size, version: lfs?.oid ?? oid! });
    }
  } catch (error) {
    if (!(error instanceof HubApiError && error.statusCode === 404)) throw error;
  }
  return files;
}

export const hubSource: Source = {
  async list(pattern, access) {
    const { repo, revision, path } = parse(pattern);
    const fixed = fixedPart(path);
    access.check(`hf://datasets/${repo}/${fixed}`);
    const url = `${hubEndpoint()}/api/datasets/${repo}/revision/${encodeURIComponent(revision)}`;
    const { sha } = (await (await fetchOrRefuse(pattern, url)).json()) as { sha: string };
    // Only a folder can be listed, and a name without wildcards may be a file's.
    const folder = fixed === path ? posix.dirname(path).replace(/^\.$/, '') : fixed;
    return matching(await listFolder(repo, sha, folder), path).map(({ path, ...file }) => {
      access.check(`hf://datasets/${repo}/${path}`);
      return file;
    });
  },

  fetch(file, signal) {
    const { repo, revision, path } = parse(file.location);
    const url = `${hubEndpoint()}/datasets/${repo}/resolve/${revision}/${path.split('/').map(encodeURIComponent).join('/')}`;
    const open = async (): Promise<AsyncIterable<Uint8Array>> => {
      const { body } = await fetchOrRefuse(file.location, url, signal);
      if (!body) throw changedError(file);
      return body;
    };
    return cachedDownload(file, open, (copy) => hasVersion(copy, file));
  },
};
