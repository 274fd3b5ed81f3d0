import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { pinDataset } from '../../datasets/pin.ts';
import { readTasks } from '../../datasets/read.ts';
import { Access } from '../../infra/access.ts';
import { temporaryFolder } from '../support/folders.ts';

export const anything = new Access('anything');
export const jsonl = (rows) => rows.map((row) => `${JSON.stringify(row)}\n`).join('');

export function folderWith(files) {
  const folder = temporaryFolder();
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), content);
  }
  return folder;
}

export async function collect(items) {
  const all = [];
  for await (const item of items) all.push(item);
  return all;
}

export async function readPinned(dataset) {
  const bad = [];
  const tasks = await collect(readTasks(dataset, { plugins: [], onBadRow: (row) => bad.push(row) }));
  return { tasks, bad, pairs: tasks.map(({ prompt, answer }) => [prompt.at(-1).content, answer]) };
}

export const readPath = async (path, spec = {}) => readPinned(await pinDataset('train', { path, ...spec }, anything));
export const readContent = (name, content, spec) => readPath(join(folderWith({ [name]: content }), name), spec);
