/**
 * How the registry's test runs each method, by its name. All keys are optional:
 * `options`; `stage` and `set` change the stage and the recipe on both sides; `beside` lists methods on both sides;
 * `baseline` lists those of the other side alone; `leavesWeights` says that the journal or the summary changes instead.
 * In `stage`, `teacher: 'other'` is a second model with the same tokenizer. `endpoints` are the worker's.
 */
export default {
  'token-budget': { options: { tokens: 300 } },
  grpo: { baseline: ['rloo'] },
  'token-mean': { baseline: ['sequence-mean'], stage: { temperature: 1.5 } },
};
