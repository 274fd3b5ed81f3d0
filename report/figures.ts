/** Numbers and times as the report prints them. */
import type { Comparison, Interval } from '../core/runs/result.ts';
import { badge, type Html, html } from './html.ts';

export const count = (value: number): string => Math.round(value).toLocaleString('en-US');
export const percent = (share: number): string => `${(100 * share).toFixed(1)}%`;
export const points = (share: number): string => `${share < 0 ? '−' : '+'}${Math.abs(100 * share).toFixed(1)}`;
export const plural = (amount: number, noun: string): string => `${count(amount)} ${noun}${amount === 1 ? '' : 's'}`;

export const minuteOf = (at: string): string => `${at.slice(0, 16).replace('T', ' ')} UTC`;

/** Three significant digits, for a metric of any size. */
export function brief(value: number): string {
  if (Math.abs(value) >= 1000) return count(value);
  return value !== 0 && Math.abs(value) < 1e-3 ? value.toExponential(1) : String(Number(value.toPrecision(3)));
}

export function score({ value, low, high }: Interval): Html {
  return html`<b>${percent(value)}</b> <small>${(100 * low).toFixed(1)}–${(100 * high).toFixed(1)}</small>`;
}

export function difference({ value, low, high }: Interval): Html {
  return html`<b>${points(value)}</b> <small>${points(low)} to ${points(high)}</small>`;
}

export function verdictBadge(verdict: Comparison['verdict']): Html {
  return badge(verdict, verdict === 'better' ? 'good' : verdict === 'worse' ? 'bad' : 'plain');
}
