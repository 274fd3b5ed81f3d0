const offPolicy = [{ name: 'minibatches', updates: 2, epochs: 2 }];

/** The clips are tight, since a few small updates move a ratio little. */
export default {
  'sequence-mean': { stage: { temperature: 1.5 } },
  'clip-higher': { beside: offPolicy, options: { high: 0.01 } },
  'dual-clip': { beside: offPolicy, options: { cap: 1.01 } },
  gspo: { beside: offPolicy, baseline: ['sequence-mean'] },
  cispo: { beside: offPolicy, options: { cap: 1.01 } },
  acpo: { beside: offPolicy, options: { clip: 0.01 } },
  cppo: { beside: offPolicy, options: { limit: 0.01 } },
  pipo: { options: { window: 1, undo: 0.5 } },
  rorecomp: { options: { share: 0.5, buffer: 8 } },
  'overlong-filter': { stage: { maxTokens: 7 } },
};
