import { InputError } from '../../core/errors.ts';
import type { Source } from './source.ts';

/** Loaded on demand, since the S3 and hub clients are slow to import. */
export async function sourceOf(location: string): Promise<Source> {
  if (location.startsWith('hf://')) return (await import('./hub.ts')).hubSource;
  if (location.startsWith('s3://')) return (await import('./s3.ts')).s3Source;
  if (/^[a-z][a-z0-9+.-]*:\/\//i.test(location)) {
    throw new InputError(`${location} cannot be read. Give a path, s3://BUCKET/KEY or hf://datasets/OWNER/NAME/PATH.`);
  }
  return (await import('./local.ts')).localSource;
}
