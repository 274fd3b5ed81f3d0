/** Compiles a Jinja chat template into a function, with the variables that transformers would give it. */
import { Template } from '@huggingface/jinja';
import { InputError, messageOf } from '../../core/errors.ts';
import type { ChatSpec } from '../../core/recipe/chat-spec.ts';
import { ConversationError } from '../../core/text/chat-format.ts';
import type { ModelTokenizer } from '../tokenizers/tokenizer.ts';
import { PRINT_FUNCTION, printAsPython, pythonStr } from './jinja-printing.ts';

/** A message as transformers hands it to a template, with such keys as `tool_calls` and `reasoning_content`. */
export type TemplateMessage = { role: string; content: string } & Record<string, unknown>;

/** `open` is transformers' `add_generation_prompt`: the text then ends where the assistant starts to write. */
export type Render = (messages: readonly TemplateMessage[], open: boolean, tools?: readonly object[]) => string;

const plainTemplate = [
  '{% for message in messages %}',
  "{% if message.role == 'assistant' %}",
  "{{ 'Assistant:\\n' + message.content + eos_token }}",
  '{% else %}',
  "{{ (message.role | capitalize) + ': ' + message.content + '\\n\\n' }}",
  '{% endif %}',
  '{% endfor %}',
  "{% if add_generation_prompt %}{{ 'Assistant:\\n' }}{% endif %}",
].join('');

/** The recipe's template, else the model's, else a plain one. */
export function templateSource(tokenizer: ModelTokenizer, chat: ChatSpec): string {
  return chat.template ?? tokenizer.template ?? (tokenizer.startsWithBos ? '{{ bos_token }}' : '') + plainTemplate;
}

/**
 * A fixed date (midnight on Friday 26 July 2024) for each strftime code, so that a prompt never depends on the clock.
 */
// biome-ignore format: a table
const fixedDate: Record<string, string> = {
  Y: '2024', y: '24', m: '07', '-m': '7', b: 'Jul', B: 'July', d: '26', '-d': '26', e: '26', a: 'Fri', A: 'Friday',
  H: '00', M: '00', S: '00', F: '2024-07-26', '%': '%',
};

const strftimeFixed = (format: string): string => format.replace(/%(-?.)/g, (code, key) => fixedDate[key] ?? code);

export function compileTemplate(tokenizer: ModelTokenizer, chat: ChatSpec, folder: string): Render {
  const place = chat.template === undefined ? `The chat template of ${folder}` : 'chat.template';
  let template: Template;
  try {
    // The library does not let its own strftime_now be replaced.
    template = new Template(templateSource(tokenizer, chat).replace(/\bstrftime_now\b/g, 'strftime_fixed'));
  } catch (error) {
    throw new InputError(`${place} is not valid Jinja: ${messageOf(error)}`);
  }
  printAsPython(template);
  const variables = { tools: null, documents: null, ...tokenizer.namedTokens, ...chat.templateArgs };
  return (messages, open, tools) => {
    try {
      const conversation = { messages, add_generation_prompt: open, ...(tools && { tools }) };
      return template.render({
        ...variables,
        strftime_fixed: strftimeFixed,
        [PRINT_FUNCTION]: pythonStr,
        ...conversation,
      });
    } catch (error) {
      const roles = messages.map(({ role }) => role).join(', ');
      throw new ConversationError(
        `${place} fails on the turns ${roles}: ${messageOf(error)}. Change them, or set chat.template.`,
      );
    }
  };
}
