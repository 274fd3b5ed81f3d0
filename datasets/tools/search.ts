import { z } from 'zod';
import { defineTool } from '../../core/interfaces/tool.ts';
import { type Corpus, corpusOf, folderCorpus, type Passage, rowPassages } from './corpus.ts';

export const DEFAULT_RESULTS = 3;
const MAX_QUERY_LENGTH = 1000;

const options = z.strictObject({
  folder: z.string().optional().describe("The corpus (default: the row's own documents)"),
  results: z.int().min(1).max(50).default(DEFAULT_RESULTS).describe('Passages for each query'),
});

/**
 * Each folder's index, keyed by the options object. That lives for one plan or one attempt, so the next one reads the
 * folder again.
 */
const indexed = new WeakMap<object, Promise<Corpus>>();

function corpusAt(given: z.infer<typeof options>): Promise<Corpus> | undefined {
  if (given.folder !== undefined && !indexed.has(given)) indexed.set(given, folderCorpus(given.folder));
  return indexed.get(given);
}

export const resultText = (passages: readonly Passage[]): string =>
  passages.map(({ title, text }) => `[${title}] ${text}`).join('\n') || 'Nothing was found.';

export const showsTitle = (result: string, title: string): boolean => `\n${result}`.includes(`\n[${title}] `);

export const search = defineTool({
  name: 'search',
  summary: 'Finds the passages that best match some keywords',
  parameters: z.object({ query: z.string() }),
  options,
  prepare: async (given) => corpusAt(given),
  async run({ arguments: { query }, row, options: given }) {
    const corpus = await corpusAt(given);
    const passages = corpus ? [] : rowPassages(row);
    if (!corpus && passages.length === 0)
      throw new Error('the row has no column "documents", and the tool has no folder');
    return resultText((corpus ?? corpusOf(passages))(query.slice(0, MAX_QUERY_LENGTH), given.results));
  },
});
