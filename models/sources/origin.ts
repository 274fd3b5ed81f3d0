import type { PinnedFile } from '../../core/recipe/dataset-spec.ts';

/** Where a model comes from: a folder, the hub or S3. */
export interface Origin {
  source: string;
  revision?: string;
  /** The files at its top level. */
  names: string[];
  pin(name: string): Promise<PinnedFile>;
}
