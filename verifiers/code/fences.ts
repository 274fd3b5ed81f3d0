/** Finds the code in a response. */
interface Block {
  language: string;
  code: string;
}

/** The opening line of a Markdown code block: its indentation, its fence and its language. */
const fenceLine = /^([ \t]*)(`{3,}|~{3,})[ \t]*([\w+#.-]*)/;

function fencedBlocks(response: string): Block[] {
  const blocks: Block[] = [];
  let open: { indent: string; fence: string; language: string } | undefined;
  let lines: string[] = [];
  // A fence may also open at the end of a line of prose, or close at the end of a line of code.
  for (const line of response.split('\n')) {
    if (!open) {
      const match = fenceLine.exec(line) ?? /()(```)(\w+)\s*$/.exec(line);
      if (!match) {
        lines.push(line);
        continue;
      }
      const [, indent = '', fence = '', language = ''] = match;
      const rest = line.slice(match.index + match[0].length);
      if (rest.includes(fence)) {
        blocks.push({ language: '', code: line.split(fence)[1]! });
        continue;
      }
      // A bare fence that is the only one closes a block that the prompt opened.
      if (!language && lines.some((each) => each.trim()) && response.split(fence).length === 2) {
        return [{ language: '', code: lines.join('\n') }];
      }
      open = { indent, fence, language: language.toLowerCase() };
      lines = [];
      continue;
    }
    const closes = line.trimStart().startsWith(open.fence) || line.trimEnd().endsWith(open.fence);
    const text = closes ? line.slice(0, line.indexOf(open.fence)) : line;
    if (!closes || text.trim()) lines.push(text.startsWith(open.indent) ? text.slice(open.indent.length) : text);
    if (closes) {
      blocks.push({ language: open.language, code: lines.join('\n') });
      open = undefined;
      lines = [];
    }
  }
  return open ? [...blocks, { language: open.language, code: lines.join('\n') }] : blocks;
}

/**
 * The code in a response: the last fenced block in one of the languages that looks like a solution and not like a usage
 * example, else the last such block, else the whole response. Only one block is ever run, so listing several gains nothing.
 */
export function extractCode(response: string, languages: readonly string[], solves: (code: string) => boolean): string {
  const text = response.replace(/\r\n?/g, '\n');
  const start = text.lastIndexOf('<answer>');
  const end = text.lastIndexOf('</answer>');
  const isTagged = start >= 0 && end > start && !text.slice(end + '</answer>'.length).trim();
  const answer = isTagged ? text.slice(start + '<answer>'.length, end) : text;
  const blocks = fencedBlocks(answer);
  const tagged = blocks.filter(({ language }) => languages.includes(language));
  const candidates = [...blocks.filter(({ language }) => !language), ...tagged].map(({ code }) => code);
  return candidates.findLast(solves) ?? candidates.at(-1) ?? (isTagged && !answer.trim() ? '' : answer);
}
