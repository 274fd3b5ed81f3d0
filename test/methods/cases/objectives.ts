const offPolicy = [{ name: 'minibatches', updates: 2, epochs: 2 }];

/** The clips are tight, since a few small updates move a ratio little. */
export default {
  'sequence-mean': { stage: { temperature: 1.5 } },
  'clip-higher': { beside: offPolicy, options: { high: 0.01 } },
  'dual-clip': { beside: offPolicy, options: { cap: 1.01 } },
  gspo: { beside: offPolicy, baseline: ['sequence-mean'] },
  cispo: { beside: offPolicy, options: { cap: 1.01 } },
  'overlong-filter': { stage: { maxTokens: 7 } },
};
