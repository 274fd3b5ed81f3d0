import { z } from 'zod';
import { environmentOf, numbersIn, range, usesAll } from './puzzle.ts';

const primes = range(98, 2).filter((number) => range(number - 2, 2).every((divisor) => number % divisor !== 0));

/** Trial division. */
function factorise(number: number): { factors: number[]; steps: string[] } {
  const factors: number[] = [];
  const steps: string[] = [];
  let left = number;
  for (const prime of primes) {
    for (; left % prime === 0 && left > prime; left /= prime) {
      steps.push(`${left} = ${prime} * ${left / prime}.`);
      factors.push(prime);
    }
    if (prime * prime > left) break;
    steps.push(`${left} / ${prime} leaves ${left % prime}.`);
  }
  return { factors: [...factors, left], steps: [...steps, `No prime up to its root divides ${left}, so it is prime.`] };
}

export const primeFactors = environmentOf({
  name: 'prime-factors',
  summary: 'Write a number as a product of primes',
  maxDifficulty: 5,
  wanted: 'the product',
  data: z.object({ factors: z.array(z.int()).min(1) }),
  draw(random, difficulty) {
    const choices = primes.slice(0, 10 + 3 * difficulty);
    const number = range(random.integer(2, 4) + Math.floor(difficulty / 2)).reduce((n) => n * random.pick(choices), 1);
    const { factors, steps } = factorise(number);
    return {
      question: `Write ${number} as a product of primes.`,
      data: { factors },
      steps,
      answer: factors.join(' * '),
    };
  },
  flaw(answer, { factors }) {
    const product = factors.reduce((a, b) => a * b);
    // Drops a leading "12 =", and writes a power such as 2^{2} as repeated factors.
    const expanded = answer
      .replace(new RegExp(`^${product} ?=`), '')
      .replace(/(?<!\d)(\d{1,15}) ?\^ ?\{?(\d{1,2})(?!\d)\}?/g, (_, base, power) => ` ${base} `.repeat(Number(power)));
    return usesAll(numbersIn(expanded.replace(/[*x]/g, ' ')), factors) ? undefined : 'these are not the prime factors';
  },
});
