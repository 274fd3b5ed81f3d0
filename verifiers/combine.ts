import type { Verdict, VerifierUse } from '../core/interfaces/verifier.ts';

/** Several verifiers' verdicts on one response: the weighted mean reward, and correct only if every one is. */
export function combine(uses: readonly VerifierUse[], verdicts: readonly Verdict[]): Verdict {
  if (verdicts.length === 1) return verdicts[0]!;
  const parts: Record<string, number> = {};
  const reasons: string[] = [];
  let weighted = 0;
  let total = 0;
  for (const [index, { name, weight = 1 }] of uses.entries()) {
    const { reward, reason, parts: innerParts = {} } = verdicts[index]!;
    const label = Object.hasOwn(parts, name) ? `${name}-${index + 1}` : name;
    parts[label] = reward;
    for (const [part, value] of Object.entries(innerParts)) parts[`${label}.${part}`] = value;
    if (reason) reasons.push(`${label}: ${reason}`);
    weighted += weight * reward;
    total += weight;
  }
  const any = (kind: Verdict['verdict']): boolean => verdicts.some(({ verdict }) => verdict === kind);
  const { extracted, voteKey } = verdicts.find((verdict) => verdict.extracted !== undefined) ?? {};
  return {
    verdict: any('error') ? 'error' : any('wrong') ? 'wrong' : 'correct',
    reward: any('error') ? 0 : weighted / total,
    parts,
    ...(reasons.length > 0 && { reason: reasons.join('; ') }),
    ...(extracted !== undefined && { extracted }),
    ...(voteKey !== undefined && { voteKey }),
    ...(verdicts.some(({ timed }) => timed) && { timed: true }),
    ...(verdicts.some(({ judged }) => judged) && { judged: true }),
  };
}
