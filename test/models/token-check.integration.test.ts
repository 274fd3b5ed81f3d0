import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { python, stubEnv, TORCH } from '../engines/torch/support.ts';
import { temporaryFolder } from '../support/folders.ts';
import { runInProcess } from '../support/pipeline.ts';
import { newStore } from '../support/runs.ts';
import { verifyInProcess } from '../support/shortcuts.ts';
import { editJson, expectRefusal, tinyModel } from './support.ts';

verifyInProcess();

describe.skipIf(!python)('the check against AutoTokenizer (needs temper doctor --engine torch --install)', () => {
  test('fails a run on the torch engine before its first step, and shows the difference', async () => {
    stubEnv('TEMPER_PYTHON', python);
    const [model, data] = [await tinyModel(), temporaryFolder()];
    // Temper never splits a special token, and with this setting transformers does.
    editJson(join(model, 'tokenizer_config.json'), { split_special_tokens: true });
    const rows = ['In 2023?', 'half a pair \ud83d'].map((question) =>
      JSON.stringify({ question, answer: '4', solution: '4' }),
    );
    writeFileSync(join(data, 'rows.jsonl'), rows.join('\n'));
    const recipe = {
      name: 'tiny',
      model,
      engine: TORCH,
      datasets: { train: { path: data, validation: 0 } },
      stages: [{ kind: 'distill', data: 'train', steps: 1 }],
    };
    const steps: number[] = [];
    await expectRefusal(
      runInProcess(newStore(), recipe, {
        allow: [model, data],
        onProgress: ({ stage, step }) => void (stage === 'distill' && step && steps.push(step)),
      }),
      // The two prompts differ once the template has put its tokens in. Their bare texts and the answer agree.
      /gets other token ids.*TokenizersBackend.* 2 of 5 texts.*Temper has \[258, .*\] and transformers \[60, /,
    );
    expect(steps).toEqual([]);
  }, 120_000);
});
