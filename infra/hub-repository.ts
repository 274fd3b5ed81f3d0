/**
 * The three hub APIs that models and datasets need: a revision's commit, its list of files, and a file's content.
 *
 * The client in @huggingface/hub does not fit. Its downloads verify no checksum, cannot resume, and share one temporary
 * file between processes. Its listings follow a mirror's next-page link to any host, with the token.
 */
import { join } from 'node:path';
import pRetry from 'p-retry';
import type { Response } from 'undici';
import { z } from 'zod';
import { codeOf, InputError, messageOf } from '../core/errors.ts';
import { BusyServerError, type Remote } from './download.ts';
import { fetchFromHub, type HubRequest, hubCache, hubEndpoint, hubToken } from './hub.ts';

export interface Repository {
  kind: 'model' | 'dataset';
  id: string;
  /** A branch, a tag or a commit. */
  revision: string;
}

export interface HubFile {
  path: string;
  size: number;
  /** The SHA-256 of a large file, and the Git object id of a small one. */
  version: string;
}

const API_TIMEOUT_MS = 10_000;
const FILE_TIMEOUT_MS = 60_000;
const MAX_RETRIED_FAILURE_MS = API_TIMEOUT_MS / 3;

const infoSchema = z.object({ sha: z.string().regex(/^[0-9a-f]{40}$/), gated: z.unknown().optional() });
const treeSchema = z.array(
  z.object({
    type: z.string(),
    path: z.string(),
    oid: z.string(),
    size: z.number().default(0),
    lfs: z.object({ oid: z.string(), size: z.number().optional() }).nullish(),
  }),
);

const encodePath = (path: string): string => path.split('/').map(encodeURIComponent).join('/');

const filePath = ({ kind, id, revision }: Repository, path: string): string =>
  `${kind === 'dataset' ? '/datasets' : ''}/${id}/resolve/${revision}/${encodePath(path)}`;

/** Describes a failed response. It is an InputError if a retry would fail in the same way. */
async function errorOf(response: Response, { kind, id, revision }: Repository): Promise<Error> {
  await response.body?.cancel();
  const { status } = response;
  if (status === 429)
    return new BusyServerError(
      `The hub limits the requests for ${id} (HTTP 429). A token in HF_TOKEN raises the limit.`,
    );
  if (status === 407) return new InputError('The proxy needs a user and password (HTTP 407). Put them in its URL.');
  if (![400, 401, 403, 404].includes(status))
    return new BusyServerError(`The hub answered HTTP ${status} for ${id}. Try again later.`);
  const code = response.headers.get('x-error-code');
  const token = (await hubToken()) ? 'check that HF_TOKEN, or the saved login, may read it' : 'set HF_TOKEN';
  if (code === 'GatedRepo')
    return new InputError(`${id} is gated. Accept its terms on its page of the hub, and ${token}.`);
  if (code === 'RevisionNotFound') return new InputError(`${id} has no revision ${revision} on the hub.`);
  const absent =
    kind === 'model' ? `The hub has no model ${id} for you` : `The dataset ${id} is not on the hub for you`;
  return new InputError(
    `${absent} (HTTP ${status}). Check the name; if it is private or gated, ${token}. For a folder, give its path.`,
  );
}

/** A plan with a wrong address must fail within seconds, so a failure to connect is retried only if it came quickly. */
async function request(path: string, { kind, id }: Repository, method?: HubRequest['method']): Promise<Response> {
  let started = 0;
  const send = (): Promise<Response> => {
    started = Date.now();
    return fetchFromHub(path, { method, timeoutMs: API_TIMEOUT_MS });
  };
  try {
    return await pRetry(send, {
      retries: 2,
      minTimeout: 200,
      shouldRetry: ({ error }) => !(error instanceof InputError) && Date.now() - started <= MAX_RETRIED_FAILURE_MS,
    });
  } catch (error) {
    if (error instanceof InputError) throw error;
    const cause = (error as Error).cause ?? error;
    const reason = typeof codeOf(cause) === 'string' ? codeOf(cause) : messageOf((cause as Error).cause ?? cause);
    throw new InputError(
      `Cannot reach the hub at ${hubEndpoint()} for ${id} (${reason}). ` +
        `Check the network, HF_ENDPOINT and HTTPS_PROXY, or give the ${kind} as a folder.`,
    );
  }
}

async function parseResponse<T>(response: Response, repository: Repository, schema: z.ZodType<T>): Promise<T> {
  if (!response.ok) throw await errorOf(response, repository);
  const text = await response.text();
  try {
    return schema.parse(JSON.parse(text));
  } catch {
    throw new InputError(
      `${hubEndpoint()} did not respond like the Hugging Face Hub. Check HF_ENDPOINT and any proxy.`,
    );
  }
}

/** The repository at the commit that its revision names now. */
export async function atCommit(repository: Repository): Promise<Repository & { isGated: boolean }> {
  const { kind, id, revision } = repository;
  const response = await request(`/api/${kind}s/${id}/revision/${encodeURIComponent(revision)}`, repository);
  const { sha, gated } = await parseResponse(response, repository, infoSchema);
  return { ...repository, revision: sha, isGated: Boolean(gated) };
}

/** Checks that a file can be read. Listing it proves nothing, since a gated repository lists its files to anyone. */
export async function requireReadable(repository: Repository, path: string): Promise<void> {
  const response = await request(filePath(repository, path), repository, 'HEAD');
  if (!response.ok) throw await errorOf(response, repository);
}

/** The files of a commit: those at its top level, or all that are below `folder`. */
export async function listFiles(repository: Repository, below?: { folder: string }): Promise<HubFile[]> {
  const { kind, id, revision } = repository;
  const tree = `/api/${kind}s/${id}/tree/${revision}${below?.folder ? `/${encodePath(below.folder)}` : ''}`;
  const files: HubFile[] = [];
  for (let query: string | undefined = below ? '?recursive=true' : ''; query !== undefined; ) {
    const response = await request(tree + query, repository);
    if (response.status === 404 && below?.folder) {
      await response.body?.cancel();
      return [];
    }
    for (const { type, path, size, oid, lfs } of await parseResponse(response, repository, treeSchema)) {
      if (type === 'file') files.push({ path, size: lfs?.size ?? size, version: lfs?.oid ?? oid });
    }
    // Only the link's query (the cursor) is used, since a mirror's link may lead to another host.
    const next = /<([^>]+)>;\s*rel="next"/.exec(response.headers.get('link') ?? '')?.[1];
    query = next && new URL(next, hubEndpoint()).search;
  }
  return files;
}

/** A file of a commit as a download source. A copy in the hub's own cache is reused. */
export function hubRemote(repository: Repository, path: string, version: string): Remote {
  const folder = `${repository.kind}s--${repository.id.replace('/', '--')}`;
  return {
    localCopy: /^[0-9a-f]+$/.test(version) ? join(hubCache(), folder, 'blobs', version) : undefined,
    async open(offset, { signal, onWait }) {
      const headers: Record<string, string> = offset > 0 ? { range: `bytes=${offset}-` } : {};
      const response = await fetchFromHub(filePath(repository, path), {
        headers,
        signal,
        onWait,
        timeoutMs: FILE_TIMEOUT_MS,
      });
      if (!response.ok || !response.body) throw await errorOf(response, repository);
      return { offset: response.status === 206 ? offset : 0, body: response.body };
    },
  };
}
