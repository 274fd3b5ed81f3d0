/**
 * Filters everything that a command prints, since it includes untrusted text from datasets, models, servers and
 * plug-ins.
 */
import { StringDecoder } from 'node:string_decoder';
import { printable } from '../core/text/printable.ts';
import { withoutSecrets } from '../infra/secrets.ts';

/** Stderr without the filter, for the live line's cursor movements. A terminal that reports no size counts as 80 x 24. */
export const unfilteredStderr = {
  write: process.stderr.write.bind(process.stderr),
  get columns() {
    return process.stderr.columns || 80;
  },
  get rows() {
    return process.stderr.rows || 24;
  },
} as NodeJS.WriteStream;

let beforeWrite: (() => void) | undefined;

/** Sets a function to call before every filtered write to stdout or stderr. */
export function beforeEachWrite(listener: () => void): void {
  beforeWrite = listener;
}

function filter(stream: NodeJS.WriteStream, clean: (text: string) => string): void {
  const write = stream.write.bind(stream) as (text: string, ...rest: unknown[]) => boolean;
  const decoder = new StringDecoder();
  stream.write = (chunk: string | Uint8Array, ...rest: unknown[]): boolean => {
    beforeWrite?.();
    return write(clean(typeof chunk === 'string' ? chunk : decoder.write(chunk)), ...rest);
  };
}

/** Patches stdout and stderr to escape control characters, and stderr to hide secrets as well. */
export function guardTerminal(): void {
  filter(process.stdout, printable);
  filter(process.stderr, (text) => printable(withoutSecrets(text)));
}
