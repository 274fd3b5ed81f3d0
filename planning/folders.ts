/** The folders that verifiers and tools read. They are not copied to the store, so the plan keeps a hash of each. */

import { toolUses } from '../core/interfaces/tool.ts';
import { verifierUses } from '../core/interfaces/verifier.ts';
import type { PinnedDataset } from '../core/recipe/dataset-spec.ts';
import type { Plan } from '../core/runs/plan.ts';
import type { Access } from '../infra/access.ts';
import { contentListing } from '../infra/content-hash.ts';
import { sha256 } from '../infra/files.ts';
import { isFile } from '../infra/recipe-files.ts';

function foldersOf({ spec }: PinnedDataset): string[] {
  const uses = [...verifierUses(spec.verifier ?? 'exact'), ...toolUses(spec.tools)];
  return uses.flatMap((use) => use.folder).filter((folder) => typeof folder === 'string');
}

async function hashOfFolders(
  folders: string[],
  access: Access,
  isSkipped?: (name: string) => boolean,
): Promise<string | undefined> {
  const listings: string[][] = [];
  for (const folder of folders) listings.push(await contentListing(folder, access, isSkipped));
  const lines = listings.flat();
  return lines.length > 0 ? sha256(lines.join('\n')) : undefined;
}

/** A hash of the files that a dataset's verifiers and tools read, if they read any. */
export function verifierFolderHash(dataset: PinnedDataset, access: Access): Promise<string | undefined> {
  return hashOfFolders(foldersOf(dataset), access);
}

/** A message, if a dataset's folders no longer match the plan's hash. */
export async function folderChange(plan: Plan, name: string, access: Access): Promise<string | undefined> {
  const dataset = plan.datasets[name]!;
  const folders = foldersOf(dataset);
  // A plan of results version 1 counted neither hidden files nor a `folder` that is a single file.
  const now = await (plan.resultsVersion === undefined
    ? hashOfFolders(
        folders.filter((path) => !isFile(path)),
        access,
        (file) => file.startsWith('.'),
      )
    : hashOfFolders(folders, access));
  if (now === plan.folders[name]) return undefined;
  return `datasets.${name}: its verifier's folder${dataset.spec.tools ? " or a tool's" : ''} has changed (${folders.join(', ')})`;
}
