/** Where things live in a store. */
import type { StageAddress } from '../core/runs/records.ts';

/** A workflow id may hold any character, so all but the plain ones are escaped, a leading dot too. */
export function escapeName(name: string): string {
  return name.replace(/^\.|[^\w.-]/g, (character) => `~${character.charCodeAt(0).toString(16)}~`);
}

export function unescapeName(name: string): string {
  return name.replace(/~([0-9a-f]+)~/g, (_match, code) => String.fromCharCode(Number.parseInt(code, 16)));
}

export const runPrefix = (run: string): string => `runs/${escapeName(run)}/`;
export const stagePrefix = ({ run, stage }: StageAddress): string => `${runPrefix(run)}stages/${escapeName(stage)}/`;
export const mailboxPrefix = (address: StageAddress): string => `${stagePrefix(address)}slots/`;
export const reportPrefix = (run: string): string => `${runPrefix(run)}reports/`;
export const aliasPrefix = (alias: string): string => `aliases/${escapeName(alias)}/`;
export const schedulePrefix = (schedule: string): string => `schedules/${escapeName(schedule)}/`;

export const cachePrefix = (cacheKey: string): string => `cache/${cacheKey}/`;
export const cacheEntry = (cacheKey: string, { run, stage }: StageAddress): string =>
  `${cachePrefix(cacheKey)}${escapeName(run)}/${escapeName(stage)}`;

export function parseCacheEntry(key: string): StageAddress {
  const [, , run = '', stage = ''] = key.split('/');
  return { run: unescapeName(run), stage: unescapeName(stage) };
}

/** Unique to the claim that writes it: a resumed run remakes equal bytes, and must not meet a zombie's delete. */
export function blobKey(address: StageAddress, claim: number, serial: number, name: string): string {
  return `${stagePrefix(address)}blobs/${claim}/${serial}-${escapeName(name)}`;
}

export function parseBlobKey(key: string): (StageAddress & { claim: number }) | undefined {
  const [, run, stage, claim] = /^runs\/([^/]+)\/stages\/([^/]+)\/blobs\/(\d+)\//.exec(key) ?? [];
  return run && stage ? { run: unescapeName(run), stage: unescapeName(stage), claim: Number(claim) } : undefined;
}
