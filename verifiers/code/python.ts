import { pythonRuntime } from '../sandbox/runtimes.ts';
import { pythonHarness, withImpliedImports } from './python-harness.ts';
import { codeVerifier } from './verifier.ts';

/** A JSON string is a Python string too, and the harness parses what it holds. */
const literal = (json: string): string => JSON.stringify(json);

export const python = codeVerifier({
  name: 'python',
  tags: ['python', 'py', 'python3', 'py3'],
  runtime: pythonRuntime,
  hello: 'print(1)',
  harness: pythonHarness,
  // A top-level `def f`, `class C` or `f = lambda`.
  definition: /^(?:(?:async )?def +|class +|(?=\w+ *= *lambda\b))(\w+)/gm,
  readsInput: /\binput\b|\bstdin\b|\bopen\(0/,
  // The harness adds `pass` to a stub whose last function has no body.
  preamble: (stub) => stub,
  completions(stub, body) {
    const head = `${stub.trimEnd()}\n`;
    if (/^\s*\n[ \t]+\S|^[ \t]+\S/.test(body)) return [head + body];
    // Trimming a response takes the indentation from its first line alone; a fenced body may have none at all.
    const indent = `${stub.match(/^ *(?=def )/gm)?.at(-1) ?? ''}    `;
    return [head + indent + body.trimStart(), head + body.replace(/^/gm, indent)];
  },
  callTest: ({ args, result, mayBeWrapped, integerKeys }, tolerance) =>
    `_check_call(${literal(args)}, ${literal(result)}, ${Number(mayBeWrapped)}, ${Number(integerKeys)}, ${tolerance})`,
  withImpliedImports,
  timesEachCall: true,
});
