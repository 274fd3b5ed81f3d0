export default {
  rlve: { options: { threshold: 0, prompts: 2 } },
  'prompt-replay': { options: { cooldown: 1 } },
  'hard-focus': { options: { sizes: [4, 2], samples: 8 } },
  bbg: { baseline: [{ name: 'nsr', positive: 1 }] },
  'mastery-review': { options: { every: 1, mastered: 0.25 } },
  'pos-neg-pairing': { options: { rare: 0.34 }, stage: { samples: 3, temperature: 0.5 } },
  'dynamic-sampling': { options: { maxRounds: 2 } },
  // The test's model only guesses, so only a group of one is ever all correct.
  erpo: { options: { rise: 0.5, maxRise: 1 }, beside: ['nsr'], stage: { samples: 1, prompts: 16 } },
  cure: { options: { minCharacters: 1 } },
  // These hints end before the trace's ####, after which the test's model would not write its own.
  'oc-grpo': { options: { shares: [0.1, 0.2], template: '{hint}' }, set: { 'datasets.train.difficulty': 1 } },
  seele: { options: { rounds: 2 } },
};
