import { join } from 'node:path';
import { expect, it } from 'vitest';
import { packageRoot } from '../../../infra/own-modules.ts';
import { runProgram } from '../../../infra/toolchain/programs.ts';
import { python } from './support.ts';

it.skipIf(!python)(
  'the GPU benchmark runs at a small shape on the CPU, and gives no speedup over a peer that is absent',
  async () => {
    const args = ['--import', 'tsx', join(packageRoot, 'bench/main.ts'), 'gpu', '--small', '--json', '--steps', '1'];
    const figures = JSON.parse(await runProgram(process.execPath, [...args, '--only', 'sampling,full']));
    const isPositive = expect.toSatisfy((value) => value > 0 && Number.isFinite(value));
    expect(figures).toMatchObject({ samplingSpeedup: null, speedup: figures.versions.trl ? isPositive : null });
    expect(figures.sampling).toMatchObject(
      ['short', 'long', 'uneven'].map((workload) => ({ workload, temper: isPositive })),
    );
    expect(figures.grpo[0]).toMatchObject({ name: 'Temper', stepSeconds: isPositive, learnerShareOfPeak: isPositive });
  },
  300_000,
);
