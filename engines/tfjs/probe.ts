/** Run as a child process by `probeEngine`: it runs one op, and prints the device that it ran on. */
import { binding, loadBinding } from './binding.ts';
import { matMul } from './ops.ts';
import { engineCall, floats } from './tensor.ts';

await loadBinding(process.argv[2]);
const [product] = await engineCall(async () => matMul(floats([2, 3], [1, 2]), floats([4, 5], [2, 1])).floats());
if (product !== 23) throw new Error(`A matrix product came out as ${product}, not 23.`);
console.log(JSON.stringify({ device: binding.isUsingGpuDevice() ? 'gpu' : 'cpu', version: binding.TF_Version }));
