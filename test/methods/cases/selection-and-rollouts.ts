export default {
  'prompt-replay': { options: { cooldown: 1 } },
  rlve: { options: { threshold: 0, prompts: 2 } },
  'dynamic-sampling': { options: { maxRounds: 2 } },
};
