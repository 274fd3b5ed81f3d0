export interface Attribute {
  name: string;
  type: number;
  value: string | number | boolean | number[];
}

/**
 * The native addon of @tensorflow/tfjs-node-gpu, which runs any TensorFlow op by name. We call it without the
 * package's JavaScript layer: that layer takes several times as long per op, and we need none of its gradients.
 */
export interface Binding {
  createTensor(shape: readonly number[], dtype: number, values: Float32Array | Int32Array): number;
  deleteTensor(id: number): void;
  tensorDataSync(id: number): Float32Array | Int32Array;
  executeOp(op: string, attributes: Attribute[], inputs: number[], outputs: number): { id: number; shape: number[] }[];
  getNumOfTensors(): number;
  isUsingGpuDevice(): boolean;
  TF_Version: string;
}

// TF_DataType and TF_AttrType of TensorFlow's C API.
export const FLOAT = 1;
export const INT32 = 3;
export const ATTRIBUTE = { string: 0, int: 1, bool: 3, type: 4, shape: 5 } as const;
