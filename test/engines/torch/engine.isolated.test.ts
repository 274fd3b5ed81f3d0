/** One file, so that all of these share the Python processes, which take seconds to start. */
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { pythonFolder } from '../../../engines/torch/python.ts';
import { runProgram } from '../../../infra/toolchain/programs.ts';
import { checkTokenIdsOnce, verifyInProcess } from '../../support/shortcuts.ts';
import { parityTests } from '../conformance/parity.ts';
import { samplingTests } from '../conformance/sampling.ts';
import { trainingTests } from '../conformance/training.ts';
import { agreementTests } from './agreement.ts';
import { failureTests } from './failures.ts';
import { familyTests } from './families.ts';
import { rankTests } from './ranks.ts';
import { slotTests } from './slots.ts';
import { python, SLOTS, subjectOf, TORCH } from './support.ts';

verifyInProcess();
checkTokenIdsOnce();

const subject = subjectOf(TORCH);

describe.skipIf(!python)('torch (needs temper doctor --engine torch --install)', () => {
  describe('parity', () => parityTests(subject));
  describe('sampling', () => samplingTests(subject));
  describe('sampling in slots', () => samplingTests(subjectOf(SLOTS)));
  describe('slots', () => slotTests());
  describe('training', () => trainingTests(subject));
  describe('families', () => familyTests(subject));
  describe('beside tfjs', () => agreementTests(subject));
  describe('failures', () => failureTests(subject));
  describe('two ranks', () => rankTests(subject));

  test('the GPU check passes on the CPU, at a small shape: bf16, chunks, recomputation and resuming', async () => {
    const args = [join(pythonFolder, 'check_gpu.py'), '--small', '--device', 'cpu'];
    expect(JSON.parse(await runProgram(python, args))).toMatchObject({
      ok: true,
      'bf16 full: a new process resumes to the same bytes': true,
    });
  }, 300_000);
});
