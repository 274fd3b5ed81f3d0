/** A simulated issue tracker. Its state is the row's tickets, with the episode's earlier calls applied. */
import { z } from 'zod';
import type { Tool } from '../../core/interfaces/tool.ts';
import type { ToolCall } from '../../core/text/transcript.ts';
import { structured } from '../formats/json-value.ts';

export const STATUSES = ['open', 'started', 'review', 'done'] as const;
export const PRIORITIES = ['low', 'normal', 'high'] as const;

const ticketSchema = z.object({
  key: z.string(),
  title: z.string(),
  status: z.enum(STATUSES),
  assignee: z.string().nullable().default(null),
  priority: z.enum(PRIORITIES).default('normal'),
  comments: z.array(z.string()).default([]),
});
export type Ticket = z.infer<typeof ticketSchema>;

interface Endpoint {
  summary: string;
  parameters: z.ZodType;
  /** May change the tickets in place. */
  handle(tickets: Ticket[], given: unknown): unknown;
}

function endpoint<Given>(
  summary: string,
  parameters: z.ZodType<Given>,
  handle: (tickets: Ticket[], given: Given) => unknown,
): Endpoint {
  return { summary, parameters, handle: (tickets, given) => handle(tickets, given as Given) };
}

function onTicket<Given extends { key: string }>(handle: (ticket: Ticket, given: Given) => unknown) {
  return (tickets: Ticket[], given: Given): unknown => {
    const ticket = tickets.find(({ key }) => key === given.key);
    return ticket ? handle(ticket, given) : { error: `there is no ticket ${given.key}` };
  };
}

const key = z.string().describe('Such as T-12');
const DONE = { ok: true };

const ENDPOINTS: Record<string, Endpoint> = {
  find_tickets: endpoint(
    'Lists the tickets whose title holds a text',
    z.strictObject({ text: z.string() }),
    (tickets, { text }) =>
      tickets
        .filter(({ title }) => title.toLowerCase().includes(text.toLowerCase()))
        .map(({ key, title }) => ({ key, title })),
  ),
  get_ticket: endpoint(
    'Reads a ticket',
    z.strictObject({ key }),
    onTicket((ticket) => ticket),
  ),
  create_ticket: endpoint(
    'Makes a ticket',
    z.strictObject({
      fields: z.strictObject({ title: z.string(), priority: z.enum(PRIORITIES), assignee: z.string().optional() }),
    }),
    (tickets, { fields }) => {
      const key = `T-${1 + Math.max(0, ...tickets.map((ticket) => Number(/\d+$/.exec(ticket.key)?.[0] ?? 0)))}`;
      tickets.push(ticketSchema.parse({ ...fields, key, status: 'open' }));
      return { key };
    },
  ),
  move_ticket: endpoint(
    `Moves a ticket one step on: ${STATUSES.join(', ')}`,
    z.strictObject({ key, status: z.enum(STATUSES) }),
    onTicket((ticket, { status }) => {
      const isNext = STATUSES.indexOf(status) === STATUSES.indexOf(ticket.status) + 1;
      if (!isNext) return { error: `a ticket cannot go from ${ticket.status} to ${status}` };
      ticket.status = status;
      return DONE;
    }),
  ),
  add_comment: endpoint(
    'Comments on a ticket',
    z.strictObject({ key, text: z.string() }),
    onTicket((ticket, { text }) => {
      ticket.comments.push(text);
      return DONE;
    }),
  ),
};

export const isRead = ({ name }: ToolCall): boolean => name === 'find_tickets' || name === 'get_ticket';

/** What the tracker answers to each call in turn. */
export function trackerResults(start: unknown, calls: readonly ToolCall[]): string[] {
  const tickets = z.array(ticketSchema).safeParse(structured(start)).data;
  if (!tickets) throw new Error('the row lacks a valid column tickets');
  return calls.map(({ name, arguments: given }) => {
    const target = Object.hasOwn(ENDPOINTS, name) ? ENDPOINTS[name] : undefined;
    const parsed = target?.parameters.safeParse(given);
    return JSON.stringify(parsed?.success ? target!.handle(tickets, parsed.data) : { error: 'bad request' });
  });
}

export const trackerTools: Tool[] = Object.entries(ENDPOINTS).map(([name, { summary, parameters }]) => ({
  name,
  summary,
  parameters,
  run: ({ arguments: given, row, history }) =>
    trackerResults(row.tickets, [...history, { name, arguments: given }]).at(-1)!,
}));
