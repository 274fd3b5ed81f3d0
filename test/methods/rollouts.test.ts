import { describe, expect, it } from 'vitest';
import { chooseMethods } from '../../methods/registry.ts';
import { chat, idsOf, problem, refusalOf, scriptedModel } from './scripted-model.ts';
import { group, rounded, stageWith } from './support.ts';

const choose = (...methods) => chooseMethods({ kind: 'rl', methods }, []);
const problems = (ids) => [...ids].map((id) => problem(id));
const trainedText = ({ tokens, positions }) => chat.decode(positions.map((position) => tokens[position]));

describe('dynamic-sampling', () => {
  // A capital's answers differ.
  const mixed = () => scriptedModel(({ id, sample }) => (id === 'y' || (id < 'a' && sample === 0) ? 'Y' : 'N'));
  const rounds = (...later) => ({ select: async () => problems(later.shift()) });

  it('fills the batch, and keeps what it discards', async () => {
    const { call, metrics } = stageWith(['dynamic-sampling']);
    const groups = await call('rollout', problems('An'), { ...mixed(), ...rounds('yn', 'BC', 'DE') });
    expect(idsOf(groups)).toBe('AnynBC');
    expect(groups.map(({ discarded }) => discarded)).toEqual([undefined, 'tied', 'tied', 'tied', undefined, 'surplus']);
    expect(metrics).toEqual({ samplingRounds: 3, keptGroups: 2 });
  });

  it('makes do when the rounds run out, and a method listed before it still shapes every round', async () => {
    const [{ call, metrics }, model] = [
      stageWith(['annealed-decoding', { name: 'dynamic-sampling', maxRounds: 2 }]),
      mixed(),
    ];
    await call('rollout', problems('An'), { ...model, ...rounds('yn', 'BC') });
    expect(metrics).toEqual({ samplingRounds: 2, keptGroups: 1 });
    expect(model.asked.map(({ temperature }) => temperature.length)).toEqual([10, 10, 10, 10]);
  });

  it('does not take a failed check for a wrong answer', async () => {
    const model = { sample: async () => [group([1, 1, undefined])], verify: async (groups) => groups };
    const { call } = stageWith([{ name: 'dynamic-sampling', maxRounds: 1 }]);
    expect(await call('rollout', problems('a'), model)).toMatchObject([{ discarded: 'tied' }]);
  });
});

describe('spec-rl', () => {
  /** Two answers `abcY` were sampled at logprob -1. They now score `now`, and every uniform is 0.6. */
  async function revisit(now, options = {}, sampling = undefined) {
    const { call, states } = stageWith([{ name: 'spec-rl', ...options }], { samples: 2 });
    const score = async (answers) => answers.map(() => ({ logprobs: now, entropies: now.map(() => 2) }));
    const shared = { score, random: () => ({ uniform: () => 0.6 }) };
    await call(
      'observe',
      await call('rollout', problems('p'), { ...scriptedModel(() => 'abcY', { samples: 2 }), ...shared }),
    );
    const model = scriptedModel(() => 'N', { samples: 2, logprob: -3 });
    const groups = await call('rollout', [problem('q'), problem('p', { sampling })], { ...model, ...shared, step: 2 });
    return { groups, asked: model.asked, call, states };
  }

  // exp(0.5 - 1) = 0.607 passes, and exp(0.5 - 1.1) = 0.549 does not.
  it('keeps the tokens before the first rejection, trains them, and remembers the result', async () => {
    const { groups, call, states } = await revisit([-1, -2, -2.1, -1, -1]);
    expect(groups.map(({ trajectories }) => trajectories.map(trainedText))).toEqual([
      ['N', 'N'],
      ['abN', 'abN'],
    ]);
    expect(groups[1].trajectories[0].columns).toEqual({ sampler: [-1, -2, -3, -3], entropy: [2, 2, 0, 0] });
    await call('observe', groups);
    expect(states['spec-rl']['/p'][0]).toEqual({ tokens: [97, 98, 78, 0], logprobs: [-1, -2, -3, -3] });
  });

  it('reuses less with less lenience', async () => {
    expect((await revisit([-1, -2, -2.1, -1, -1], { lenience: 0 })).asked.at(-1).prefix).toBe('a');
  });

  it('reuses a whole answer, and samples afresh the answers that have no draft', async () => {
    const { groups } = await revisit([-1, -1, -1, -1, -1], {}, { samples: 3 });
    expect(groups[1].trajectories.map(({ text }) => text)).toEqual(['abcY', 'abcY', 'N']);
  });

  it('remembers no more tokens than its capacity', async () => {
    const { groups, call, states } = await revisit([-1, -1, -1, -1, -1], { capacity: 13 });
    await call('observe', groups);
    expect(Object.keys(states['spec-rl'])).toEqual(['/p']);
  });
});

it('erpo warms a prompt for each all-correct group, up to its cap', async () => {
  const [{ call }, model] = [stageWith([{ name: 'erpo', rise: 0.15, maxRise: 0.4 }]), scriptedModel(() => 'Y')];
  for (const ids of ['abc', 'bc', 'c'])
    await call(
      'observe',
      [...ids].map((id) => group([1, 1], id)),
    );
  await call('observe', [group([0, 0], 'a'), group([1, 0], 'd')]);
  await call('rollout', problems('abcd'), model);
  expect(rounded(model.asked.map(({ temperature }) => temperature))).toEqual([1.15, 1.3, 1.4, 1]);
});

describe('entropy-temperature', () => {
  const twoTokens = (gap) => async (answers) =>
    answers.map(({ temperature }) => {
      const p = 1 / (1 + Math.exp(gap / temperature));
      return { entropies: [-p * Math.log(p) - (1 - p) * Math.log(1 - p)] };
    });
  async function chosenAfter(...gaps) {
    const [{ call }, model] = [stageWith(['entropy-temperature']), scriptedModel(() => 'Y')];
    for (const [i, gap] of gaps.entries())
      await call('observe', [group([1, 0])], { step: i + 1, score: twoTokens(gap) });
    await call('rollout', problems('a'), model);
    return model.asked[0].temperature;
  }

  // A coin has 0.3 nats at p = 0.0889, whose logit is -2.327. So logits 2 apart need T = 2 / 2.327.
  it('finds the temperature in two steps, and then keeps it', async () => {
    expect(await chosenAfter()).toBe(1);
    expect(await chosenAfter(1, 2, 3)).toBeCloseTo(0.8595, 2);
  });

  it('takes the nearer bound when the target is out of reach', async () => {
    expect([await chosenAfter(0.1), await chosenAfter(10)]).toEqual([0.3, 1.5]);
  });
});

it("annealed-decoding follows the paper's schedule, and shrinks it for short answers", async () => {
  async function schedule(maxTokens, step, positions) {
    const model = scriptedModel(() => 'Y');
    await stageWith(['annealed-decoding'], { maxTokens }).call('rollout', problems('a'), { ...model, step });
    return rounded(positions.map((t) => model.asked[0].temperature[t]));
  }
  // 2.2 - exp(t / (20 d)), with d = 25 at the first step and 50 five steps on.
  expect(await schedule(2000, 1, [9, 10, 250, 400])).toEqual([1, 1.1798, 0.5513, 0.1]);
  expect(await schedule(2000, 6, [250, 400])).toEqual([0.916, 0.7082]);
  expect(await schedule(20, 1, [0, 5, 19])).toEqual([1.2, 0.5513, 0.1]);
});

describe('cure', () => {
  const entropies = [9, 1, 8, 5, 2, 9];
  async function branched(options, count = 1) {
    const model = scriptedModel(({ prefix }) => (prefix ? 'Y' : 'ab cd'), { entropies });
    const { call } = stageWith([{ name: 'cure', ...options }], { samples: 8 });
    const groups = await call('rollout', problems('p'.repeat(count)), model);
    return { groups, prefixes: [...new Set(model.asked.slice(count).map(({ prefix }) => prefix))].sort() };
  }

  it('cuts before the most uncertain token that is not the first, a blank or the stop, and trains only the ending', async () => {
    const { groups } = await branched({ top: 1, minCharacters: 1 });
    expect(groups[0].trajectories.map(({ text }) => text)).toEqual([
      ...Array(2).fill('ab cd'),
      ...Array(6).fill('ab Y'),
    ]);
    expect(trainedText(groups[0].trajectories[2])).toBe('Y');
  });

  it('draws among the top few, and cuts at the start when no token will do', async () => {
    expect((await branched({ top: 2, minCharacters: 1 }, 10)).prefixes).toEqual(['ab ', 'ab c']);
    expect((await branched({ minCharacters: 2 })).prefixes).toEqual(['']);
    expect((await branched({})).prefixes).toEqual(['ab ', 'ab c']);
  });
});

it('tfpi adds what the prompt lacks of an empty thinking block, on top of maxTokens', async () => {
  const model = scriptedModel(() => 'Y');
  const [first] = await stageWith(['tfpi']).call(
    'rollout',
    ['q', 'q<think>\n', 'q<think></think>\n'].map((id) => problem(id)),
    model,
  );
  expect(model.asked.map(({ prefix, maxTokens }) => [prefix, maxTokens])).toEqual([
    ['<think>\n\n</think>\n\n', 29],
    ['\n</think>\n\n', 21],
    ['', 10],
  ]);
  expect(trainedText(first.trajectories[0])).toBe('Y');
});

it.each([
  [['spec-rl', 'rlve'], /no prompt comes back/],
  [['erpo', 'rlve'], /no prompt comes back/],
  [['erpo', 'annealed-decoding'], /both set the temperature/],
  [['erpo', 'entropy-temperature'], /both set the temperature/],
  [['annealed-decoding', 'entropy-temperature'], /both set the temperature/],
  [['spec-rl', 'cure'], /both replace the rollout/],
  [['prefix-rl', 'oc-grpo'], /both replace the rollout/],
  [['seele', 'prompt-replay'], /without hints/],
  [['tfpi', 'seele'], /hold the thinking/],
])('refuses %j', (methods, reason) => expect(() => choose(...methods)).toThrow(reason));

it.each([
  ['entropy-temperature', { min: 2 }, /below max/],
  ['annealed-decoding', { cold: 2 }, /above hot/],
  ['cure', { branches: 2 }, /make 3/],
  ['prefix-rl', { min: 0.9 }, /above max/],
  ['seele', { rounds: 3 }, /multiple of rounds/],
])('refuses %s with %j', (name, options, reason) => {
  expect(refusalOf(choose({ name, ...options })[0])).toMatch(reason);
  expect(refusalOf(choose(name)[0])).toBeUndefined();
});
