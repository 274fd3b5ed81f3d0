import { existsSync } from 'node:fs';

/** Whether an NVIDIA driver is available, natively or under WSL. Unlike nvidia-smi, this starts no process. */
export function hasNvidiaGpu(): boolean {
  return existsSync('/dev/nvidiactl') || existsSync('/usr/lib/wsl/lib/libcuda.so.1');
}
