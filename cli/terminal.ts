/** All that a command prints passes through here, since datasets, models, servers and plug-ins all supply text to it. */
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

/** From now on, control characters are shown as text, and stderr shows no secret. Data on stdout is otherwise as it is. */
export function guardTerminal(): void {
  filter(process.stdout, printable);
  filter(process.stderr, (text) => printable(withoutSecrets(text)));
}
