import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { narrow, widen } from '../../models/weights/floats.ts';
import { openSafetensors, openWeights, writeSafetensors } from '../../models/weights/safetensors.ts';
import { temporaryFolder } from '../support/folders.ts';
import { expectRefusal, folderOf, readTensors, writeTensors } from './support.ts';

const newFile = () => join(temporaryFolder(), 'model.safetensors');

function rawFile(header, data = Buffer.alloc(8)) {
  const text = Buffer.from(typeof header === 'string' ? header : JSON.stringify(header));
  return Buffer.concat([new Uint8Array(BigUint64Array.of(BigInt(text.length)).buffer), text, data]);
}

describe.each([
  ['F16', 0x7c00, 0x3c00, 2 ** -24, 65_520],
  ['BF16', 0x7f80, 0x3f80, 2 ** -133, (2 - 2 ** -8) * 2 ** 127],
])('%s', (dtype, infinity, one, smallest, overflow) => {
  const codes = Uint16Array.from({ length: infinity }, (_, code) => code);
  const values = new Float32Array(infinity);
  widen(codes, dtype, values);

  test('every finite value survives a round trip, with either sign', () => {
    expect([values[one], values[1]]).toEqual([1, smallest]);
    expect(narrow(values, dtype).every((code, i) => code === i)).toBe(true);
    expect(
      narrow(
        values.map((value) => -value),
        dtype,
      ).every((code, i) => code === i + 0x8000),
    ).toBe(true);
  });

  test('every tie goes to the even neighbour, and anything else to the nearer', () => {
    const ties = values.subarray(1).map((value, i) => (value + values[i]) / 2);
    const nudged = (by) => new Float32Array(new Uint32Array(ties.buffer).map((bits) => bits + by).buffer);
    expect(narrow(ties, dtype).every((code, i) => code === i + (i % 2))).toBe(true);
    expect(narrow(nudged(-1), dtype).every((code, i) => code === i)).toBe(true);
    expect(narrow(nudged(1), dtype).every((code, i) => code === i + 1)).toBe(true);
  });

  test('overflow is infinite, and NaN stays NaN', () => {
    const back = new Float32Array(3);
    widen(narrow(Float32Array.of(overflow, -Infinity, NaN), dtype), dtype, back);
    expect([...back]).toEqual([Infinity, -Infinity, NaN]);
  });
});

test.each(['F32', 'F16', 'BF16'])('reads any range of a %s tensor, beside tensors of other types', async (dtype) => {
  const values = [1, -2, 0.5, 4, 0, 96];
  const mask = { values: Uint8Array.of(1, 0, 1), dtype: 'BOOL' };
  const weights = await openWeights(await folderOf({ mask, w: { values, shape: [2, 3], dtype }, empty: [] }));
  expect(weights.tensors.get('w')).toEqual({ dtype, shape: [2, 3] });
  expect([...(await weights.read('w'))]).toEqual(values);
  expect([...(await weights.read('w', 1, 3))]).toEqual([-2, 0.5, 4]);
  expect([...(await weights.read('w', 5))]).toEqual([96]);
  expect(await weights.read('empty')).toHaveLength(0);
  await expect(weights.read('w', 4, 3)).rejects.toThrow(RangeError);
  await expectRefusal(weights.read('mask'), /is BOOL/);
  await expectRefusal(weights.read('other'), /has no tensor other/);
  await weights.close();
});

test('writes the bytes that the format lays down, however the data is chunked', async () => {
  const file = newFile();
  async function* data() {
    yield Float32Array.of(1);
    yield Float32Array.of(-2);
  }
  await writeSafetensors(file, [{ name: 'w', shape: [2], dtype: 'BF16', data }], { a: 'b' });
  const header = '{"__metadata__":{"a":"b","format":"pt"},"w":{"dtype":"BF16","shape":[2],"data_offsets":[0,4]}}';
  expect(readFileSync(file)).toEqual(rawFile(header.padEnd(96), Buffer.from('803f00c0', 'hex')));
});

test('a tensor of the wrong length leaves no file', async () => {
  const file = newFile();
  await expect(writeTensors(file, { w: { values: [1], shape: [2] } })).rejects.toThrow(/4 bytes, not 8/);
  expect(existsSync(file)).toBe(false);
});

test('reads shards through their index, which cannot name a file elsewhere', async () => {
  const folder = temporaryFolder();
  const index = (weight_map) =>
    writeFileSync(join(folder, 'model.safetensors.index.json'), JSON.stringify({ weight_map }));
  await writeTensors(join(folder, '1.safetensors'), { a: [1] });
  await writeTensors(join(folder, '2.safetensors'), { b: [2] });
  await writeTensors(join(folder, 'stray.safetensors'), { a: [3] });
  await expectRefusal(openWeights(folder), /holds a twice/);
  index({ a: '1.safetensors', b: '2.safetensors' });
  expect(await readTensors(folder)).toMatchObject({ a: { values: [1] }, b: { values: [2] } });
  index({ a: '../1.safetensors' });
  await expectRefusal(openWeights(folder), /in the same folder/);
  index({ a: '3.safetensors' });
  await expectRefusal(openWeights(folder), /3.safetensors does not exist/);
});

test.each([
  [/too short/, Buffer.from('abc')],
  [/Git LFS pointer/, Buffer.from('version https://git-lfs')],
  [/length of its header/, Buffer.alloc(16, 0xff)],
  [/not JSON/, rawFile('{"a":')],
  [/not a JSON object/, rawFile([])],
  [/malformed/, rawFile({ a: { dtype: 'F32', shape: [-1], data_offsets: [0, 4] } })],
  [/does not fit its shape/, rawFile({ a: { dtype: 'F32', shape: [1], data_offsets: [0, 8] } })],
  [/cut off/, rawFile({ a: { dtype: 'F32', shape: [3], data_offsets: [0, 12] } })],
])('refuses a damaged file: %s', async (message, content) => {
  const file = newFile();
  writeFileSync(file, content);
  await expectRefusal(openSafetensors(file), message);
});
