import { messageOf } from '../../core/errors.ts';
import type { Verdict } from '../../core/interfaces/verifier.ts';
import type { PinnedDataset } from '../../core/recipe/dataset-spec.ts';
import { assistantTurns, readTranscript, type Turn } from '../../core/text/transcript.ts';
import { errorVerdict } from '../../verifiers/grade.ts';
import { rulesOf } from './rules.ts';

const lastReply = (turns: Turn[]): string => assistantTurns(turns).at(-1)!.content;

/**
 * Verifies the graded part of each transcript: the policy's last turn, unless the environment chooses otherwise. An
 * episode that a failed tool or environment ended gets an error verdict.
 */
export async function verifyEpisodes<Case extends { response: string }>(
  { spec, episode }: PinnedDataset,
  plugins: readonly string[],
  cases: Case[],
  verify: (cases: Case[]) => Promise<Verdict[]>,
): Promise<Verdict[]> {
  if (!episode) return verify(cases);
  const { environment } = (await rulesOf(spec, plugins))!;
  const shown: Case[] = [];
  const errors = cases.map((answer): Verdict | undefined => {
    const turns = readTranscript(answer.response);
    const { role, content } = turns.at(-1)!;
    if (role === 'error') return errorVerdict(content);
    if (role === 'timeout') return { ...errorVerdict(content), timed: true };
    try {
      shown.push({ ...answer, response: environment?.graded?.(turns) ?? lastReply(turns) });
      return undefined;
    } catch (error) {
      return errorVerdict(`the environment ${environment!.name} threw: ${messageOf(error)}`);
    }
  });
  const verdicts = await verify(shown);
  return errors.map((error) => error ?? verdicts.shift()!);
}
