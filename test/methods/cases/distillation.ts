const taught = { kind: 'distill', teacher: 'other' };

export default {
  'rejection-filter': { set: { 'datasets.train.options': { slip: 0.5 } } },
  'on-policy-distill': { stage: taught },
  'rg-opd': { stage: { teacher: 'other' }, options: { topK: 5 } },
  'direct-opd': { stage: { teacher: 'other', teacherBase: 'base' }, options: { topK: 4 } },
  pear: { stage: taught },
  srl: { options: { separator: ' ' } },
  'entropy-checkpoint': { options: { floor: 0.01, samples: 16 }, stage: { learningRate: 1e-2 }, leavesWeights: true },
  'headroom-gate': { options: { action: 'warn' }, leavesWeights: true },
  validation: { options: { every: 2, samples: 16 }, stage: { learningRate: 0.3 } },
  'collapse-guard': { options: { window: 2, drop: 0.3, minDrop: 0 }, stage: { learningRate: 0.3 } },
};
