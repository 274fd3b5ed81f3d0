/** The list in docs/methods.md, from the methods themselves. To rewrite it: npx tsx scripts/method-manual.ts */
import { readFileSync, writeFileSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { z } from 'zod';
import type { Method, Need } from '../core/method.ts';
import { library } from '../methods/library.ts';

export const MANUAL = fileURLToPath(new URL('../docs/methods.md', import.meta.url));
const MARK = '<!-- The rest is written by scripts/method-manual.ts. -->';

const NEEDS: Record<Need, string | undefined> = {
  teacher: 'a `teacher`',
  teacherBase: 'a `teacherBase`',
  traces: 'worked solutions',
  environment: 'a generated dataset',
  validation: 'a validation share',
  judge: 'a [judge](judges.md)',
  groups: undefined,
  updates: undefined,
};

const code = (text: unknown): string => `\`${text}\``;
const sentence = (label: string, items: readonly string[] = []): string =>
  items.length > 0 ? `${label} ${items.join(', ')}.` : '';

function optionLines({ options }: Method): string[] {
  const { properties = {} } = options ? z.toJSONSchema(options, { io: 'input' }) : {};
  return Object.entries(properties).map(([name, schema]) => {
    const { default: value, enum: choices, description = '' } = schema as z.core.JSONSchema.BaseSchema;
    const oneOf = choices ? `. One of ${choices.map(code).join(', ')}` : '';
    return `- ${code(name)}${value === undefined ? '' : ` (${typeof value === 'string' ? code(JSON.stringify(value).slice(1, -1)) : [value].flat().join(', ')})`}: ${description}${oneOf}`;
  });
}

function entry(method: Method): string {
  const { name, summary, source, stages, needs = [], conflicts = {}, parts, options } = method;
  const brought = parts?.(options?.parse({})).map((use) => code(typeof use === 'string' ? use : use.name));
  const text = [
    `${summary}.`,
    sentence('Brings', brought),
    stages?.length === 1 ? `For ${code(stages[0])} stages.` : '',
    sentence(
      'Needs',
      needs.flatMap((need) => NEEDS[need] ?? []),
    ),
    sentence('Refused with', Object.keys(conflicts).map(code)),
  ];
  const { paper, basis, notes = '' } = source!;
  const origin = `${paper === 'none' ? '' : `Paper: ${paper}. `}Follows: ${basis}. ${notes}`.trim();
  return [`### ${name}`, text.filter(Boolean).join(' '), optionLines(method).join('\n'), origin]
    .filter(Boolean)
    .join('\n\n');
}

export function currentManual(): string {
  const sections = Object.entries(library).flatMap(([heading, methods]) => [`## ${heading}`, ...methods.map(entry)]);
  return `${readFileSync(MANUAL, 'utf8').split(MARK)[0]}${[MARK, ...sections].join('\n\n')}\n`;
}

if (process.argv[1] === fileURLToPath(import.meta.url)) writeFileSync(MANUAL, currentManual());
