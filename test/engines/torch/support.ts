import { onTestFinished, vi } from 'vitest';
import { createEngine } from '../../../engines/launch.ts';
import { ranksFor } from '../../../engines/torch/launch.ts';
import { findPython } from '../../../engines/torch/python.ts';

/** Set up with `npx temper doctor --engine torch --install`, or named by TEMPER_PYTHON. */
export const python = findPython();
if (!python && process.env.TEMPER_REQUIRE_TORCH) throw new Error('PyTorch is not set up.');

export const TORCH = { kind: 'torch', threads: 1 } as const;
/** Fewer slots than most tests have answers, and a number that is no multiple of a vector's width. */
export const SLOTS = { ...TORCH, slots: 5 } as const;

export const subjectOf = (spec) => ({
  create: () => createEngine(spec),
  tensorCount: async () => (await (await ranksFor(spec)).call('count_tensors'))[0],
});

export function stubEnv(name, value) {
  vi.stubEnv(name, value);
  onTestFinished(() => void vi.unstubAllEnvs());
}
