import { writeFile } from 'node:fs/promises';

export { memoryKills } from '../infra/memory-kills.ts';

/** When memory runs out, the kernel should take the stage process and leave the worker to say so. */
export async function offerToKernel(pid: number): Promise<void> {
  await writeFile(`/proc/${pid}/oom_score_adj`, '1000').catch(() => {});
}

export function soundsLikeOutOfMemory(output: string): boolean {
  return /heap out of memory|std::bad_alloc|Array buffer allocation failed|Cannot allocate memory/i.test(output);
}
