/** Interpolates between the two nearest values. Zero for no values. */
export function quantile(values: readonly number[], share: number): number {
  if (values.length === 0) return 0;
  const ascending = values.toSorted((a, b) => a - b);
  const rank = share * (values.length - 1);
  const [below, above] = [ascending[Math.floor(rank)]!, ascending[Math.ceil(rank)]!];
  return below + (rank % 1) * (above - below);
}
