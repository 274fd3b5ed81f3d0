import editDistance from 'leven';

/** What to tell someone who wrote an unknown name: the nearest known one, or else all of them. */
export function suggestion(word: string, known: readonly string[]): string {
  if (known.length === 0) return 'There are none.';
  const plain = (name: string): string => name.slice(0, 64).toLowerCase().replace(/[-_]/g, '');
  const distance = (name: string): number => editDistance(plain(word), plain(name));
  const nearest = known.reduce((best, name) => (distance(name) < distance(best) ? name : best));
  if (distance(nearest) <= Math.min(2, word.length / 2)) return `Did you mean "${nearest}"?`;
  return `Use one of: ${known.join(', ')}.`;
}
