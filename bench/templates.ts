import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { InputError } from '../core/errors.ts';
import type { ChatFormat } from '../core/text/chat-format.ts';
import { taskFromRow } from '../datasets/layouts/task.ts';
import { ensurePython } from '../engines/torch/python.ts';
import { withScratch } from '../infra/scratch.ts';
import { runProgram } from '../infra/toolchain/programs.ts';
import { sftSequences } from '../methods/rollouts/traces.ts';
import { loadChatFormat } from '../models/chat/chat.ts';
import { type Conversation, conversations } from './templates/conversations.ts';

/**
 * What transformers renders: the prompt before the last turn, the whole conversation, and the loss mask of the latter.
 */
interface Reference {
  prompt: string;
  whole: string;
  mask?: number[];
}

const OUTCOMES = {
  same: "the text is transformers'",
  completed: 'transformers drops part of the row or refuses it, and here it is whole',
  asSampled: 'the turn follows the generation prompt, which transformers does not write in a whole conversation',
  setAside: 'the row is set aside, since the template cannot write it',
  differs: "the row is whole, and the text is not transformers'",
  unreadable: 'the template uses Jinja that the library lacks, and is refused',
  wrong: 'a text is lost, trained twice, or has the wrong mask',
};
interface Finding {
  outcome: keyof typeof OUTCOMES;
  /** Whether the same turns are trained as under the template's `{% generation %}` blocks. Absent if it has none. */
  sameMask?: boolean;
  detail?: unknown;
}

const marksIn = (text: string): string[] => text.match(/(?:SAID|GIVEN)_[A-Z]+/g) ?? [];

function compare(chat: ChatFormat, { messages, tools }: Conversation, reference: Reference | null): Finding {
  const task = taskFromRow({ messages, tools });
  const sequences = sftSequences(chat, task, task.traces[0]!);
  const detail = {
    ours: sequences.map((segments) => segments.map(({ tokens }) => chat.decode(tokens))),
    theirs: reference?.whole,
  };
  const textOf = (isTrained: boolean, segments = sequences.flat()): string =>
    chat.decode(segments.flatMap(({ tokens, trained }) => (trained === isTrained ? tokens : [])));
  const marks = marksIn(JSON.stringify([messages, tools]));
  const said = marks.filter((mark) => mark.startsWith('SAID'));
  const isRight =
    marksIn(textOf(true)).sort().join() === said.sort().join() &&
    marks.every((mark) => said.includes(mark) || textOf(false).includes(mark)) &&
    sequences.flat().every(({ tokens, trained }) => !trained || chat.stopTokens.includes(tokens.at(-1)!));
  if (!isRight) return { outcome: 'wrong', detail };
  if (!reference) return { outcome: 'completed', detail };

  // Where the template ends no turn, the token that stops sampling is added.
  const ours = sequences.at(-1)!.flatMap(({ tokens }) => tokens);
  const rest = [ours, ours.slice(0, -1)]
    .map((tokens) => chat.decode(tokens))
    .find((text) => reference.whole.startsWith(text));
  const isSame = rest !== undefined && !marksIn(reference.whole.slice(rest.length)).length;
  if (!isSame || chat.decode(chat.promptTokens(task.prompt)) !== reference.prompt) {
    const isShort = marks.some((mark) => !reference.whole.includes(mark));
    const followsPrompt =
      !reference.whole.startsWith(reference.prompt) && chat.decode(ours).startsWith(reference.prompt);
    return { outcome: isShort ? 'completed' : followsPrompt ? 'asSampled' : 'differs', detail };
  }
  if (!reference.mask) return { outcome: 'same' };
  const theirs = chat.decode(chat.encode(reference.whole).filter((_, i) => reference.mask![i]));
  const seen = marksIn(reference.whole);
  const trained = [...new Set(marksIn(textOf(true)).filter((mark) => seen.includes(mark)))];
  return {
    outcome: 'same',
    sameMask: marksIn(theirs).sort().join() === trained.sort().join(),
    detail: { ...detail, masked: theirs },
  };
}

async function findingFor(folder: string, conversation: Conversation, reference: Reference | null): Promise<Finding> {
  try {
    return compare(await loadChatFormat(folder, { templateArgs: conversation.templateArgs }), conversation, reference);
  } catch (error) {
    if (!(error instanceof InputError)) throw error;
    // If transformers can render the row, a failure here is a gap in our Jinja library.
    const isUnreadable = reference !== null && /fails on the turns|not valid Jinja/.test(error.message);
    return { outcome: isUnreadable ? 'unreadable' : 'setAside', detail: error.message };
  }
}

/** Compares SFT's text and loss masks with `apply_chat_template`, under each .jinja file of a folder. */
export async function run([templates, ...flags]: string[]): Promise<Record<string, unknown>> {
  if (!templates) throw new InputError("Give a folder of chat templates, such as trl/chat_templates in TRL's package.");
  return withScratch(async (scratch) => {
    await writeFile(join(scratch, 'conversations.json'), JSON.stringify(conversations));
    const script = fileURLToPath(new URL('templates/reference.py', import.meta.url));
    await runProgram(await ensurePython(), [script, templates, join(scratch, 'conversations.json'), scratch]);
    const references: Record<string, Record<string, Reference | null>> = JSON.parse(
      await readFile(join(scratch, 'references.json'), 'utf8'),
    );
    const findings: Finding[] = [];
    for (const [template, byName] of Object.entries(references)) {
      for (const [name, reference] of Object.entries(byName)) {
        const finding = await findingFor(join(scratch, template), conversations[name]!, reference);
        findings.push(finding);
        const isOdd = ['differs', 'wrong'].includes(finding.outcome) || finding.sameMask === false;
        if (isOdd || flags.includes('--all')) console.error(`${template}, ${name}: ${JSON.stringify(finding)}`);
      }
    }
    const counts = Object.entries(OUTCOMES).map(([key, meaning]) => {
      const count = findings.filter(({ outcome }) => outcome === key).length;
      console.error(`${String(count).padStart(5)}  ${meaning}`);
      return [key, count];
    });
    const masks = findings.flatMap(({ sameMask }) => sameMask ?? []);
    const figures = {
      templates: Object.keys(references).length,
      masks: masks.length,
      sameMasks: masks.filter(Boolean).length,
    };
    console.error(
      `${figures.templates} templates. ${figures.sameMasks} of ${figures.masks} masks train the same texts.`,
    );
    return { ...figures, ...Object.fromEntries(counts) };
  });
}
