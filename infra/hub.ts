/** How the Hugging Face Hub is reached, for models and for datasets. */
import { readFile } from 'node:fs/promises';
import { homedir } from 'node:os';
import { join } from 'node:path';

export const hubEndpoint = (): string => (process.env.HF_ENDPOINT || 'https://huggingface.co').replace(/\/+$/, '');

/** HF_TOKEN, or else the token that logging in with the hub's own tools has saved. */
async function hubToken(): Promise<string> {
  const saved = join(process.env.HF_HOME ?? join(homedir(), '.cache', 'huggingface'), 'token');
  return (process.env.HF_TOKEN || (await readFile(saved, 'utf8').catch(() => ''))).trim();
}

/** `fetch` drops the token when a redirect leads to another host. */
export async function fetchFromHub(
  url: string | URL | Request,
  init: Omit<RequestInit, 'headers'> = {},
  headers: Record<string, string> = {},
): Promise<Response> {
  const token = await hubToken();
  return fetch(url, { ...init, headers: { ...headers, ...(token && { authorization: `Bearer ${token}` }) } });
}
