import { readdirSync } from 'node:fs';
import { compileCheckout } from '../scripts/compile-checkout.js';

/** Each other file in this folder is a benchmark: it exports `run`, prints its tables, and returns its figures. */
interface Benchmark {
  run(args: string[]): Promise<Record<string, unknown>>;
}

const names = readdirSync(new URL('.', import.meta.url))
  .filter((file) => file.endsWith('.ts') && file !== 'main.ts')
  .map((file) => file.slice(0, -'.ts'.length));
const [name, ...args] = process.argv.slice(2).filter((arg) => arg !== '--json');
if (name === undefined || !names.includes(name)) {
  console.error(`Usage: npm run bench -- NAME [--json], where NAME is one of: ${names.join(', ')}`);
  process.exit(2);
}
process.env.AWS_EC2_METADATA_DISABLED = 'true';
process.env.TEMPER_COMPILED = await compileCheckout();
const benchmark: Benchmark = await import(`./${name}.ts`);
const figures = await benchmark.run(args);
if (process.argv.includes('--json')) console.log(JSON.stringify(figures));
