import { join } from 'node:path';
import { describe, onTestFinished, test, vi } from 'vitest';
import { findPython } from '../../engines/torch/python.ts';
import { requireSameTokenIds } from '../../engines/torch/token-check.ts';
import { temporaryFolder } from '../support/folders.ts';
import { copyOf, editJson, expectRefusal } from './support.ts';

const python = findPython();

describe.skipIf(!python)('the check against AutoTokenizer (needs temper doctor --engine torch --install)', () => {
  test('fails on a difference, and shows it', async () => {
    vi.stubEnv('TEMPER_PYTHON', python);
    vi.stubEnv('TEMPER_CACHE', temporaryFolder());
    onTestFinished(() => void vi.unstubAllEnvs());
    const folder = copyOf(join(import.meta.dirname, '../cases/tokenizers/qwen3'));
    // Temper never splits a special token, and with this setting transformers does.
    editJson(join(folder, 'tokenizer_config.json'), { split_special_tokens: true });
    const texts = ['In 2023 <think>', 'half a pair \ud83d', 'hello<|endoftext|>'];
    await expectRefusal(
      requireSameTokenIds({ folder, name: 'org/tiny', texts, scratch: temporaryFolder() }),
      /org\/tiny gets other token ids.*Qwen2Tokenizer.* 1 of 3 texts.*Temper has \[.*288\] and transformers \[/,
    );
  });
});
