import { describe } from 'vitest';
import { parityTests } from '../engine/conformance/parity.ts';
import { samplingTests } from '../engine/conformance/sampling.ts';
import { trainingTests } from '../engine/conformance/training.ts';
import { familyTests } from './families.ts';
import { python, subjectOf, TORCH } from './support.ts';

const subject = subjectOf(TORCH);

describe.skipIf(!python)('torch (needs temper doctor --engine torch --install)', () => {
  describe('parity', () => parityTests(subject));
  describe('sampling', () => samplingTests(subject));
  describe('training', () => trainingTests(subject));
  describe('families', () => familyTests(subject));
});
