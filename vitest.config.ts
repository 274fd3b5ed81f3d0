import { defineConfig } from 'vitest/config';
import { BaseSequencer, type TestSpecification } from 'vitest/node';

const SLOW = /test\/(durability|team|store|torch|fleet|methods\/registry)/;

/** With no record of an earlier run, vitest goes by file size, and a slow file that starts last leaves a core idle. */
class SlowFirst extends BaseSequencer {
  override async sort(files: TestSpecification[]): Promise<TestSpecification[]> {
    const isSlow = ({ moduleId }: TestSpecification): number => Number(SLOW.test(moduleId));
    return (await super.sort(files)).toSorted((a, b) => isSlow(b) - isSlow(a));
  }
}

export default defineConfig({
  test: {
    include: ['test/**/*.test.ts'],
    globalSetup: ['test/support/global-setup.ts'],
    env: { AWS_EC2_METADATA_DISABLED: 'true' },
    sequence: { sequencer: SlowFirst },
    pool: 'forks',
    // One more than the cores of a small machine: many files spend their time waiting for a server or a time-out.
    maxWorkers: 3,
    testTimeout: 120_000,
    hookTimeout: 120_000,
  },
});
