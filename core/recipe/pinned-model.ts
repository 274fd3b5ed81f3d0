import type { PinnedFile } from './dataset-spec.ts';

/** A model's files as the plan found them. A run reads exactly these, and fails if one has changed since. */
export interface PinnedModel {
  /** A hub id without its revision, an absolute folder or an s3:// URL. */
  source: string;
  /** The hub commit. */
  revision?: string;
  files: (PinnedFile & { name: string })[];
}
