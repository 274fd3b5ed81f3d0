import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { InputError } from '../core/errors.ts';
import { installOnce } from '../infra/toolchain/install-once.ts';
import { runProgram } from '../infra/toolchain/programs.ts';
import { grade } from '../verifiers/grade.ts';
import { loadCheck } from '../verifiers/registry.ts';
import { type Case, instructionCases, mathCases, readRows } from './verify/cases.ts';

/** One list of verdicts for each way of calling the verifier. */
type Results = Record<string, { seconds: number; verdicts: (boolean | undefined)[][] }>;

const PEER_VERSION = '0.9.0';

function peerPython(): Promise<string> {
  return installOnce(`math-verify-${PEER_VERSION}`, async (folder) => {
    const python = join(folder, 'env', 'bin', 'python');
    await runProgram('python3', ['-m', 'venv', join(folder, 'env')]);
    await runProgram(python, ['-m', 'pip', 'install', '--quiet', `math-verify[antlr4_13_2]==${PEER_VERSION}`]);
    return python;
  });
}

async function runPeer(sets: Record<string, Case[]>): Promise<{ version: string; sets: Results }> {
  const python = process.env.TEMPER_BENCH_PYTHON ?? (await peerPython());
  const folder = await mkdtemp(join(tmpdir(), 'temper-bench-'));
  try {
    await writeFile(join(folder, 'cases.json'), JSON.stringify(sets));
    const script = fileURLToPath(new URL('verify/peer.py', import.meta.url));
    return JSON.parse(await runProgram(python, [script, join(folder, 'cases.json')]));
  } finally {
    await rm(folder, { recursive: true, force: true });
  }
}

/** One pass in one process, including JIT warm-up. An error verdict counts as disagreeing with the label. */
async function runOurs(sets: Record<string, Case[]>): Promise<Results> {
  const check = await loadCheck({ name: 'math' }, []);
  const results: Results = {};
  for (const [name, cases] of Object.entries(sets)) {
    const start = process.cpuUsage();
    const verdicts: (boolean | undefined)[] = [];
    for (const { answer, response } of cases) {
      const { verdict } = await grade(check, { answer, response, prompt: [], row: {} });
      verdicts.push(verdict === 'error' ? undefined : verdict === 'correct');
    }
    const { user, system } = process.cpuUsage(start);
    results[name] = { seconds: (user + system) / 1e6, verdicts: [verdicts] };
  }
  return results;
}

async function instructionAgreement(
  folder: string,
  mode: 'strict' | 'loose',
): Promise<{ labels: number; agreed: number }> {
  const check = await loadCheck({ name: 'instructions', mode }, []);
  const tally = { labels: 0, agreed: 0 };
  for (const { row, response, followed } of instructionCases(folder, mode)) {
    const { parts = {} } = await grade(check, { answer: '', response, prompt: [], row });
    tally.labels += followed.length;
    tally.agreed += Object.values(parts).filter((part, i) => Boolean(part) === followed[i]).length;
  }
  return tally;
}

/** AQuA's rationales lead to the gold option, though some name none. */
async function choiceAgreement(folder: string): Promise<{ rationales: number; agreed: number }> {
  const check = await loadCheck({ name: 'choice' }, []);
  const rows = readRows<{ correct: string; rationale: string }>(folder, 'aqua/test.jsonl');
  let agreed = 0;
  for (const { correct, rationale } of rows)
    agreed += (await grade(check, { answer: correct, response: rationale, prompt: [], row: {} })).reward;
  return { rationales: rows.length, agreed };
}

function scoreOf(cases: Case[], { seconds, verdicts }: Results[string]): { agreed: number; seconds: number } {
  const agreements = verdicts.map((list) => list.filter((verdict, i) => verdict === cases[i]!.correct).length);
  return { agreed: Math.max(...agreements), seconds };
}

/** `math` beside the math-verify package on the same labelled cases, then `instructions` on IFEval and `choice` on AQuA. */
export async function run(): Promise<Record<string, unknown>> {
  const folder = process.env.TEMPER_PUBLIC_DATA;
  if (!folder) throw new InputError('Set TEMPER_PUBLIC_DATA to the folder of data sets that docs/verifiers.md lists.');
  const sets = mathCases(folder);
  const ours = await runOurs(sets);
  const peer = await runPeer(sets);
  const rows = Object.entries(sets).map(([set, cases]) => {
    const [temper, other] = [scoreOf(cases, ours[set]!), scoreOf(cases, peer.sets[set]!)];
    return {
      set,
      cases: cases.length,
      agreed: temper.agreed,
      peerAgreed: other.agreed,
      seconds: temper.seconds,
      peerSeconds: other.seconds,
    };
  });
  const sum = (key: Exclude<keyof (typeof rows)[number], 'set'>): number =>
    rows.reduce((total, row) => total + row[key], 0);
  const all = {
    set: 'all',
    cases: sum('cases'),
    agreed: sum('agreed'),
    peerAgreed: sum('peerAgreed'),
    seconds: sum('seconds'),
    peerSeconds: sum('peerSeconds'),
  };
  const instructions = {
    strict: await instructionAgreement(folder, 'strict'),
    loose: await instructionAgreement(folder, 'loose'),
  };

  console.error(`| set | cases | Temper agrees | math-verify ${peer.version} agrees | CPU seconds | its CPU seconds |`);
  console.error('|---|---|---|---|---|---|');
  for (const { set, cases, agreed, peerAgreed, seconds, peerSeconds } of [...rows, all]) {
    console.error(`| ${[set, cases, agreed, peerAgreed, seconds.toFixed(2), peerSeconds.toFixed(2)].join(' | ')} |`);
  }
  const speedUp = all.peerSeconds / all.seconds;
  console.error(`\nmath is ${speedUp.toFixed(1)} times as fast.`);
  for (const [mode, { agreed, labels }] of Object.entries(instructions)) {
    console.error(`instructions, ${mode}: ${agreed} of ${labels} labels agree.`);
  }
  const choice = await choiceAgreement(folder);
  console.error(`choice: the gold letter is read from ${choice.agreed} of ${choice.rationales} rationales.`);
  return { peerVersion: peer.version, sets: rows, all, speedUp, instructions, choice };
}
