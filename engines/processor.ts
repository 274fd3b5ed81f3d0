import { existsSync, readFileSync } from 'node:fs';
import { cpus } from 'node:os';

const VECTOR_FLAG = /^(sse4_[12]|avx.*|fma|f16c|amx.*|asimd.*|sve.*|i8mm|bf16)$/;

/**
 * Describes the CPU for an engine's fingerprint. The CPU decides which kernels run, and so how results round. Where the
 * system does not list instruction sets, the CPU's model name is used.
 */
export function describeProcessor(): string {
  const text = existsSync('/proc/cpuinfo') ? readFileSync('/proc/cpuinfo', 'utf8') : '';
  const field = (name: string): string | undefined => new RegExp(`^${name}\\s*: (.*)$`, 'm').exec(text)?.[1];
  const flags = (field('flags') ?? field('Features'))?.split(' ').filter((flag) => VECTOR_FLAG.test(flag));
  // The CPU model matters too: its cache sizes decide how a matrix product is split into blocks.
  const design = ['vendor_id', 'cpu family', 'model', 'CPU part'].map(field);
  const details = flags ? [...design, ...flags.sort()] : [cpus()[0]?.model];
  return [process.arch, ...details].filter(Boolean).join(' ');
}
