// The test's model writes only numbers, so two that it often writes stand for the verdicts.
const wording = { template: '{solution} {problem}', yes: '9', no: '8' };

export default {
  rise: { options: { ...wording, share: 1 } },
  'grpo-verif': { options: wording },
  'rl-v': { options: wording },
  laser: { options: { warmup: 1, mixAfter: 1 } },
};
