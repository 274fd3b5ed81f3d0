/** Compares Temper's token ids with AutoTokenizer's. A model trained on other ids would be served text it never saw. */
import { existsSync } from 'node:fs';
import { mkdir, readFile, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { InputError } from '../../core/errors.ts';
import { cachePath, sha256 } from '../../infra/files.ts';
import { runProgram } from '../../infra/toolchain/programs.ts';
import { readOptionalText } from '../../models/json-file.ts';
import { loadTokenizer, type ModelTokenizer, tokenizerFiles } from '../../models/tokenizers/tokenizer.ts';
import { ensurePython, pythonFolder, requirementsFile } from './python.ts';

export interface TokenCheck {
  folder: string;
  /** What the user calls the model. */
  name: string;
  texts: string[];
  scratch: string;
  signal?: AbortSignal;
}

async function autoTokenizerIds(
  python: string,
  { folder, texts, scratch, signal }: TokenCheck,
): Promise<{ class: string; ids: number[][] }> {
  const file = join(scratch, 'token-check.json');
  await writeFile(file, JSON.stringify(texts));
  const options = { env: { PYTHONPATH: pythonFolder, HF_HUB_OFFLINE: '1' }, signal };
  // -P keeps the working folder, which may hold anything, off Python's path.
  const printed = await runProgram(python, ['-P', '-m', 'temper_torch.token_ids', folder, file], options);
  return JSON.parse(printed.trim().split('\n').at(-1)!);
}

function describeDifference(tokenizer: ModelTokenizer, ours: number[], theirs: number[]): string {
  const first = [...ours, -1].findIndex((id, i) => id !== theirs[i]);
  const around = (ids: number[]): number[] => ids.slice(Math.max(0, first - 2), first + 4);
  const text = JSON.stringify(tokenizer.decode(around(ours)));
  return `at ${text}, Temper has [${around(ours).join(', ')}] and transformers [${around(theirs).join(', ')}]`;
}

/** Throws if any text gets other ids. Python takes seconds to start, so this machine remembers a check that passed. */
export async function requireSameTokenIds(check: TokenCheck): Promise<void> {
  // Python's tokenizers reject a lone surrogate. A round trip through UTF-8 turns it into U+FFFD.
  const texts = check.texts.map((text) => Buffer.from(text).toString());
  const [python, tokenizer] = [await ensurePython(), await loadTokenizer(check.folder)];
  const ours = texts.map((text) => tokenizer.encode(text));
  const files = await Promise.all(
    ['config.json', ...tokenizerFiles].map((name) => readOptionalText(join(check.folder, name))),
  );
  const compared = [python, await readFile(requirementsFile, 'utf8'), files, texts, ours];
  const passed = cachePath('token-checks', sha256(JSON.stringify(compared)));
  if (existsSync(passed)) return;

  const theirs = await autoTokenizerIds(python, { ...check, texts });
  const differing = [...texts.keys()].filter((i) => ours[i]!.join() !== theirs.ids[i]!.join());
  const [first] = differing;
  if (first !== undefined) {
    throw new InputError(
      `The model ${check.name} gets other token ids from Temper than from transformers (${theirs.class}) for ` +
        `${differing.length} of ${texts.length} texts of the data: ${describeDifference(tokenizer, ours[first]!, theirs.ids[first]!)}. ` +
        'Load its tokenizer with AutoTokenizer, save it over a copy of the model with save_pretrained, and use that folder. ' +
        'If they still differ, Temper cannot use this tokenizer.',
    );
  }
  await mkdir(dirname(passed), { recursive: true });
  await writeFile(passed, '');
}
