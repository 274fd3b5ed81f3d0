/** All of the GPU's path that can be checked without a GPU. */
import { delimiter, join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { pythonFolder } from '../../../engines/torch/python.ts';
import { cachePath } from '../../../infra/files.ts';
import { runProgram } from '../../../infra/toolchain/programs.ts';
import { ensureTriton } from '../../support/triton.ts';
import { python } from './support.ts';

const ATTENTION = ['_attend', '_merge', '_store'];
/** What an A10 or an L4 lets one program have. */
const SHARED_BYTES = 99 * 1024;

async function reportOf(script, args, more = {}) {
  const PYTHONPATH = [pythonFolder, await ensureTriton()].join(delimiter);
  const env = { PYTHONPATH, TRITON_CACHE_DIR: cachePath('kernels', 'triton'), ...more };
  return JSON.parse(await runProgram(python, [join(import.meta.dirname, script), ...args], { env }));
}

/** `folders` gives a tiny model of each packed family. */
export function kernelTests(folders) {
  test("each Triton kernel agrees with its twin in Triton's interpreter", async () => {
    const gaps = await reportOf('interpreted.py', [], { TRITON_INTERPRET: '1' });
    expect(gaps).toHaveLength(13);
    for (const [name, gap, bound] of gaps) expect(gap, name).toBeLessThan(bound);
  }, 300_000);

  describe('on tensors that have no values', () => {
    let report;
    beforeAll(async () => {
      report = await reportOf('offline.py', folders());
    }, 300_000);

    test("no packed family's decode step or prompt pass reads on the host, or has a shape that depends on data", () => {
      const captured = { prefill: ATTENTION, step: [...ATTENTION, '_draw'].sort() };
      expect(Object.values(report.families)).toEqual(folders().map(() => captured));
      expect(report.faults).toEqual(
        [/item\(\)/, /nonzero/, /on the host/].map((pattern) => expect.stringMatching(pattern)),
      );
    });

    test("nor do two models' summed logits, with an adapter on and off, where the products are Triton's", () => {
      expect(report.mixture.step).toEqual([...ATTENTION, '_draw', '_product'].sort());
    });

    test("the learner goes forward and backward through PyTorch's flash attention", () => {
      expect(report.learns).toEqual([true, true]);
    });

    test.each(['sm_80', 'sm_90'])('every kernel compiles for %s', (target) => {
      const kernels = report.compiled[target];
      const others = ['_draw', '_normalise', '_product', '_scaled_probs'];
      expect(Object.keys(kernels).sort()).toEqual([...ATTENTION, ...others].sort());
      for (const { sharedBytes } of Object.values(kernels)) expect(sharedBytes).toBeLessThan(SHARED_BYTES);
      expect([kernels._attend.tensorCores, kernels._product.tensorCores]).toEqual([true, true]);
    });

    test('compiled blocks give the same logprobs, and other layers and lengths need no more compiling', () => {
      expect(report.fused.gap).toBeLessThan(1e-4);
      expect(report.fused.graphs[0]).toBeGreaterThan(0);
      expect(report.fused.graphs).toEqual([1, 2].map(() => report.fused.graphs[0]));
    });
  });
}
