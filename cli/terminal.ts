/**
 * Filters everything that a command prints, since it includes untrusted text from datasets, models, servers and
 * plug-ins.
 */
import { StringDecoder } from 'node:string_decoder';
import { printable } from '../core/text/printable.ts';
import { withoutSecrets } from '../infra/secrets.ts';

/** Writes to stderr as given. It is for the command's own cursor movements. */
export const writeControl: (sequence: string) => boolean = process.stderr.write.bind(process.stderr);

function filter(stream: NodeJS.WriteStream, clean: (text: string) => string): void {
  const write = stream.write.bind(stream) as (text: string, ...rest: unknown[]) => boolean;
  const decoder = new StringDecoder();
  stream.write = (chunk: string | Uint8Array, ...rest: unknown[]): boolean =>
    write(clean(typeof chunk === 'string' ? chunk : decoder.write(chunk)), ...rest);
}

/** Patches stdout and stderr to escape control characters, and stderr to hide secrets as well. */
export function guardTerminal(): void {
  filter(process.stdout, printable);
  filter(process.stderr, (text) => printable(withoutSecrets(text)));
}
