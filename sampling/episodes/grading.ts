import { messageOf } from '../../core/errors.ts';
import type { Verdict } from '../../core/interfaces/verifier.ts';
import type { PinnedDataset } from '../../core/recipe/dataset-spec.ts';
import { assistantTurns, readTranscript, type Turn } from '../../core/text/transcript.ts';
import { errorVerdict } from '../../verifiers/grade.ts';
import { rulesOf } from './rules.ts';

const lastWords = (turns: Turn[]): string => assistantTurns(turns).at(-1)!.content;

/** Shows the verifier the graded part of each transcript, so never what a tool said. A broken episode is an error. */
export async function verifyEpisodes<Case extends { response: string }>(
  { spec, episode }: PinnedDataset,
  plugins: readonly string[],
  cases: Case[],
  verify: (cases: Case[]) => Promise<Verdict[]>,
): Promise<Verdict[]> {
  if (!episode) return verify(cases);
  const { environment } = (await rulesOf(spec, plugins))!;
  const shown: Case[] = [];
  const errors = cases.map((own): Verdict | undefined => {
    const turns = readTranscript(own.response);
    const { role, content } = turns.at(-1)!;
    if (role === 'error') return errorVerdict(content);
    if (role === 'timeout') return { ...errorVerdict(content), timed: true };
    try {
      shown.push({ ...own, response: environment?.graded?.(turns) ?? lastWords(turns) });
      return undefined;
    } catch (error) {
      return errorVerdict(`the environment ${environment!.name} threw: ${messageOf(error)}`);
    }
  });
  const verdicts = await verify(shown);
  return errors.map((error) => error ?? verdicts.shift()!);
}
