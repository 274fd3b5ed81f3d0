/** The three routes of the Hugging Face Hub that a model needs: its revision, its list of files, and a file. */
import { setTimeout as sleep } from 'node:timers/promises';
import { z } from 'zod';
import { codeOf, InputError, messageOf } from '../core/errors.ts';
import type { Access } from '../infra/access.ts';
import { fetchFromHub, hubEndpoint } from '../infra/hub.ts';
import type { OpenRemote, Origin } from './origin.ts';

const answerTimeoutMs = 10_000;

const infoSchema = z.object({ sha: z.string().regex(/^[0-9a-f]{40}$/), gated: z.unknown().optional() });
const treeSchema = z.array(
  z.object({
    type: z.string(),
    path: z.string(),
    oid: z.string(),
    size: z.number().default(0),
    lfs: z.object({ oid: z.string() }).nullish(),
  }),
);

/** The error for an answer that asking again would not change. */
function refusal(response: Response, id: string, revision: string): InputError | undefined {
  if (![400, 401, 403, 404].includes(response.status)) return undefined;
  const code = response.headers.get('x-error-code');
  const token = process.env.HF_TOKEN ? 'check that HF_TOKEN may read it' : 'set HF_TOKEN';
  if (code === 'GatedRepo')
    return new InputError(`${id} is gated. Accept its terms on its page of the hub, and ${token}.`);
  if (code === 'RevisionNotFound') return new InputError(`${id} has no revision ${revision} on the hub.`);
  return new InputError(
    `The hub has no model ${id} for you (HTTP ${response.status}). Check the name; if the model is private or gated, ` +
      `${token}. For a folder, give its path.`,
  );
}

/** A plan must fail within seconds, so only a quick failure is tried again. */
async function ask(
  url: string,
  id: string,
  revision: string,
  method = 'GET',
): Promise<{ json: unknown; next?: string }> {
  const signal = AbortSignal.timeout(answerTimeoutMs);
  for (let attempt = 1; ; attempt++) {
    try {
      const response = await fetchFromHub(url, { method, signal });
      const text = await response.text();
      if (!response.ok) throw refusal(response, id, revision) ?? new Error(`HTTP ${response.status}`);
      const next = /<([^>]+)>;\s*rel="next"/.exec(response.headers.get('link') ?? '')?.[1];
      return { json: text ? JSON.parse(text) : undefined, next };
    } catch (error) {
      if (error instanceof InputError) throw error;
      if (attempt === 3 || signal.aborted) {
        const why = signal.aborted ? 'no answer' : (codeOf((error as Error).cause) ?? messageOf(error));
        throw new InputError(
          `Cannot reach the hub at ${new URL(url).origin} for ${id} (${why}). ` +
            'Check the network and HF_ENDPOINT, or give the model as a folder.',
        );
      }
      await sleep(200 * attempt);
    }
  }
}

function understood<T>(schema: z.ZodType<T>, json: unknown): T {
  const parsed = schema.safeParse(json);
  if (!parsed.success) throw new InputError('The hub gave an answer that makes no sense. Check HF_ENDPOINT.');
  return parsed.data;
}

const fileUrl = (id: string, commit: string, name: string): string =>
  `${hubEndpoint()}/${id}/resolve/${commit}/${encodeURIComponent(name)}`;

export async function hubOrigin(source: string, access: Access): Promise<Origin> {
  const [, id, wanted = 'main'] = /^(?:hf:\/\/)?(\w[\w.-]*(?:\/\w[\w.-]*)?)(?:@(\w\S*))?$/.exec(source) ?? [];
  if (!id)
    throw new InputError(
      `The model ${source} is not a hub id (ORG/NAME or ORG/NAME@REVISION), a folder or an s3:// URL.`,
    );
  access.check(`hf://${id}`);
  if (!URL.canParse(hubEndpoint())) throw new InputError('HF_ENDPOINT must be a URL, such as https://huggingface.co.');
  const api = `${hubEndpoint()}/api/models/${id}`;
  const info = await ask(`${api}/revision/${encodeURIComponent(wanted)}`, id, wanted);
  const { sha, gated } = understood(infoSchema, info.json);
  // A gated model lists its files to anyone, and refuses only their content.
  if (gated) await ask(fileUrl(id, sha, 'config.json'), id, wanted, 'HEAD');

  const files = new Map<string, z.infer<typeof treeSchema>[number]>();
  for (let query: string | undefined = ''; query !== undefined; ) {
    const page = await ask(`${api}/tree/${sha}${query}`, id, wanted);
    for (const entry of understood(treeSchema, page.json)) if (entry.type === 'file') files.set(entry.path, entry);
    // Only the cursor is taken, so the token goes to no address but the endpoint.
    query = page.next && new URL(page.next, api).search;
  }
  return {
    source: id,
    revision: sha,
    names: [...files.keys()],
    async pin(name) {
      const { size, oid, lfs } = files.get(name)!;
      return { location: `hf://${id}@${sha}/${name}`, size, version: lfs?.oid ?? oid };
    },
  };
}

export const openHubFile: OpenRemote = async ({ location }, offset, signal) => {
  const [, id = '', commit = '', name = ''] = /^hf:\/\/([^@]+)@(\w+)\/(.+)$/.exec(location) ?? [];
  const response = await fetchFromHub(
    fileUrl(id, commit, name),
    { signal },
    offset > 0 ? { range: `bytes=${offset}-` } : {},
  );
  if (response.ok && response.body) return { offset: response.status === 206 ? offset : 0, body: response.body };
  await response.body?.cancel();
  throw refusal(response, id, commit) ?? new Error(`HTTP ${response.status}`);
};
