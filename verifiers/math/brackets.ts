/** Splits text while respecting its brackets. */
import { BeyondLimit, LIMITS } from './limits.ts';

/** Brackets need not match in kind: (0, 1] is an interval. */
const depthChange = (character: string): number =>
  Number('([{'.includes(character)) - Number(')]}'.includes(character));

function depthRange(source: string): { lowest: number; highest: number } {
  let [depth, lowest, highest] = [0, 0, 0];
  for (const character of source) {
    depth += depthChange(character);
    lowest = Math.min(lowest, depth);
    highest = Math.max(highest, depth);
  }
  return { lowest, highest };
}

export function checkNesting(source: string): void {
  if (depthRange(source).highest > LIMITS.nesting) throw new BeyondLimit(`it is nested over ${LIMITS.nesting} deep`);
}

/** The parts between the separators that stand outside all brackets, and those separators. */
export function splitOutside(source: string, separator: RegExp): { parts: string[]; separators: string[] } {
  const parts: string[] = [];
  const separators: string[] = [];
  let [depth, from, scanned] = [0, 0, 0];
  for (const match of source.matchAll(separator)) {
    for (; scanned < match.index; scanned++) depth += depthChange(source[scanned]!);
    if (depth !== 0) continue;
    parts.push(source.slice(from, match.index).trim());
    separators.push(match[0]);
    from = match.index + match[0].length;
  }
  if (parts.length >= LIMITS.terms) throw new BeyondLimit(`it has over ${LIMITS.terms} terms`);
  return { parts: [...parts, source.slice(from).trim()], separators };
}

export const partsOf = (source: string, separator: RegExp): string[] => splitOutside(source, separator).parts;

/** What one pair of brackets around the whole text holds. */
export function enclosed(source: string): { brackets: string; inside: string } | undefined {
  const match = /^(\\?\{|[([])(.*?)(\\?\}|[)\]])$/.exec(source);
  if (!match || depthRange(match[2]!).lowest < 0) return undefined;
  return { brackets: (match[1]! + match[3]!).replaceAll('\\', ''), inside: match[2]!.trim() };
}
