import { InputError } from '../core/errors.ts';
import { FolderStore } from './folder-store.ts';
import type { Store } from './store.ts';

export const DEFAULT_STORE = '.temper';
export const defaultStore = (): string => process.env.TEMPER_STORE ?? DEFAULT_STORE;

export async function openStore(location: string): Promise<Store> {
  if (location.startsWith('s3://')) return (await import('./s3-store.ts')).openS3Store(location);
  if (location.includes('://')) throw new InputError(`The store ${location} must be a folder or s3://BUCKET/PREFIX.`);
  return new FolderStore(location);
}
