/** Implements `temper alias`. It needs only the store, except that a roll-back also notifies webhooks. */

import type { AliasRecord } from '../../core/runs/records.ts';
import { parseModelRef } from '../../core/runs/stored-model.ts';
import { minuteOf } from '../../report/figures.ts';
import { lineageOf } from '../../report/lineage.ts';
import { aliasLog, aliasNames, requireAlias, rollBackAlias } from '../../store/log/aliases.ts';
import type { Numbered } from '../../store/log/commit-log.ts';
import { openStore } from '../../store/open-store.ts';
import { webhooksOf } from '../assignments.ts';
import type { TemporalFlags } from '../options.ts';
import { table } from '../table.ts';
import type { InspectionFlags } from './inspect.ts';
import { announceRollBack } from './roll-back-event.ts';

const withoutPrefix = (name: string): string => name.replace(/^alias:/, '');

function versionOf(alias: string, { number, at, ref, model, reason, difference, restores }: Numbered<AliasRecord>) {
  return { alias, version: number, at, ref, sha256: model.sha256, reason, difference, restores };
}

function printVersions(versions: ReturnType<typeof versionOf>[], { json }: InspectionFlags): void {
  const rows = versions.map((v) => [
    v.alias,
    String(v.version),
    minuteOf(v.at),
    v.ref,
    v.sha256.slice(0, 12),
    v.reason,
  ]);
  console.log(
    json ? JSON.stringify(versions) : table([['ALIAS', 'VERSION', 'SINCE', 'MODEL', 'SHA256', 'REASON'], ...rows]),
  );
}

export async function listAliases(flags: InspectionFlags): Promise<void> {
  const store = await openStore(flags.store);
  const versions = [];
  for (const name of await aliasNames(store)) versions.push(versionOf(name, await requireAlias(store, name)));
  if (versions.length > 0 || flags.json) printVersions(versions, flags);
  else console.error(`There are no aliases in ${store.location}. A promote stage makes one.`);
}

export async function showHistory(name: string, flags: InspectionFlags): Promise<void> {
  const [store, alias] = [await openStore(flags.store), withoutPrefix(name)];
  const log = aliasLog(store, alias);
  const length = await log.length();
  if (length === 0) await requireAlias(store, alias);
  const versions = (await log.readRange(1, length)).map((record) => versionOf(alias, record));
  if (versions.length < length) console.error(`Warning: ${length - versions.length} damaged versions are left out.`);
  printVersions(versions, flags);
}

export async function showLineage(name: string, flags: InspectionFlags): Promise<void> {
  const lineage = await lineageOf(await openStore(flags.store), parseModelRef(name) ? name : `alias:${name}`);
  const rows = lineage.map(({ ref, sha256 = '', account }) => [ref, sha256.slice(0, 12), account]);
  console.log(flags.json ? JSON.stringify(lineage) : table([['MODEL', 'SHA256', 'MADE BY'], ...rows]));
}

export async function rollBack(
  name: string,
  flags: InspectionFlags & TemporalFlags & { to?: number; webhook: string[] },
): Promise<void> {
  const [store, alias, urls] = [await openStore(flags.store), withoutPrefix(name), webhooksOf(flags.webhook)];
  const record = await rollBackAlias(store, alias, flags.to);
  const now = versionOf(alias, record);
  console.log(flags.json ? JSON.stringify(now) : `${alias} is now ${now.ref} (version ${now.version}: ${now.reason}).`);
  const asked = flags.webhook.map((assignment) => assignment.split('=')[0]!);
  for (const fault of await announceRollBack(store, alias, record, { ...flags, urls, asked }))
    console.error(`Warning: ${fault}`);
}
