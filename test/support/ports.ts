import { randomInt } from 'node:crypto';
import { tryPort } from '../../infra/ports.ts';

/** Free ports below those that the kernel hands out, so that no other test is given one before it is bound. */
export async function quietPorts(count: number): Promise<number[]> {
  const found = new Set<number>();
  while (found.size < count) {
    const port = await tryPort(randomInt(12_000, 32_000)).catch((error) => {
      if (error.code !== 'EADDRINUSE') throw error;
    });
    if (port) found.add(port);
  }
  return [...found];
}
