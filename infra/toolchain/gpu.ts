import { existsSync } from 'node:fs';

/** Whether an NVIDIA driver is within reach, natively or under WSL. It costs no process, unlike nvidia-smi. */
export function hasNvidiaGpu(): boolean {
  return existsSync('/dev/nvidiactl') || existsSync('/usr/lib/wsl/lib/libcuda.so.1');
}
