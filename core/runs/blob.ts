/** A stored file. The checksum lives in the record that names the blob. */
export interface BlobRef {
  key: string;
  sha256: string;
  size: number;
}

/** A Hugging Face model folder in the store: file name to blob. A LoRA model also has PEFT's two adapter files. */
export type ModelFiles = Record<string, BlobRef>;
