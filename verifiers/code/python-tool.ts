import { z } from 'zod';
import { defineTool } from '../../core/interfaces/tool.ts';
import { pythonRuntime } from '../sandbox/runtimes.ts';
import { runSandboxed } from '../sandbox/sandbox.ts';
import { probe } from '../sandbox/status.ts';
import { breach, crashOf, waitedTooLong } from './outcome.ts';

/** The program comes on stdin. As in a notebook, a last expression is printed. `random` is seeded, so that it repeats. */
const RUNNER = `
import ast, random, sys
random.seed(0)
program = ast.parse(sys.stdin.read(), 'program')
last = program.body.pop() if program.body and isinstance(program.body[-1], ast.Expr) else None
names = {'__name__': '__main__'}
exec(compile(program, 'program', 'exec'), names)
value = eval(compile(ast.Expression(last.value), 'program', 'eval'), names) if last else None
if value is not None:
    print(repr(value))
`;

const OUTPUT_MB = 1;
/** An object's default repr holds its address, which differs from run to run. */
const ADDRESS = /(?<= at )0x[\da-f]{6,}/g;

export const pythonTool = defineTool({
  name: 'python',
  summary: 'Runs a Python program in a fresh sandbox, and gives what it prints',
  parameters: z.object({ code: z.string() }),
  options: z.strictObject({
    cpuSeconds: z.int().min(1).max(60).default(4),
    memoryMb: z.int().min(64).max(16_384).default(1024),
  }),
  prepare: (options) => probe(pythonRuntime, 'print(1)', { ...options, outputMb: OUTPUT_MB }),
  async run({ arguments: { code }, options }) {
    const limits = { ...options, outputMb: OUTPUT_MB };
    const stdin = /^\s*```\w*\n(.*?)```\s*$/s.exec(code)?.[1] ?? code;
    const run = await runSandboxed({ ...pythonRuntime(RUNNER, limits), stdin });
    if (run.ending === 'wall') throw new DOMException(waitedTooLong(limits).error, 'TimeoutError');
    // How much a stopped program had printed depends on the clock, so none of it is shown.
    const stopped = breach(run, limits);
    if (stopped) return `Error: ${stopped}`;
    const lines = [run.stdout.trimEnd(), run.exitCode === 0 ? '' : crashOf(run)];
    return lines.filter(Boolean).join('\n').replace(ADDRESS, '0x...') || 'The program printed nothing.';
  },
});
