import type { PinnedFile } from '../core/dataset-spec.ts';

/** Where a model comes from: a folder, the hub or S3. */
export interface Origin {
  source: string;
  revision?: string;
  /** The files at its top level. */
  names: string[];
  pin(name: string): Promise<PinnedFile>;
}

/** The bytes of a pinned file from `offset` on. A server that cannot skip gives them all, and says so by `offset`. */
export type OpenRemote = (
  file: PinnedFile,
  offset: number,
  signal?: AbortSignal,
) => Promise<{ offset: number; body: AsyncIterable<Uint8Array> }>;

export const changedMessage = (location: string): string =>
  `${location} has changed since the run was planned. Put it back, or start a new run.`;
