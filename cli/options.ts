import { resolve } from 'node:path';
import { Option } from 'commander';

/** An option that may be given several times. */
export function repeatable(flags: string, description: string, parse = (value: string) => value): Option {
  return new Option(flags, description)
    .argParser((value: string, earlier: string[]) => [...earlier, parse(value)])
    .default([], 'none');
}

export const pluginOption = (): Option =>
  repeatable('--plugin <file>', 'a TS or JS file with your verifiers, environments or methods', (file) =>
    resolve(file),
  );

export const jsonOption = (): Option => new Option('--json', 'print the result as JSON');

export const storeOption = (): Option =>
  new Option('--store <location>', 'a folder or s3://BUCKET/PREFIX').env('TEMPER_STORE').default('.temper');
