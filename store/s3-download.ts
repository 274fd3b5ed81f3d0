import { Readable } from 'node:stream';
import { GetObjectCommand, type GetObjectCommandOutput, HeadObjectCommand, type S3Client } from '@aws-sdk/client-s3';
import { DamagedError } from '../core/errors.ts';
import { ignoring, type S3Bucket } from './s3-bucket.ts';

/** The metadata that the key was written with, or undefined if the key does not exist. */
export async function metadataOf(
  bucket: S3Bucket,
  Key: string,
  abortSignal?: AbortSignal,
): Promise<Record<string, string> | undefined> {
  const head = await bucket
    .request((client) => client.send(new HeadObjectCommand({ Bucket: bucket.name, Key }), { abortSignal }), abortSignal)
    .catch(ignoring('NotFound'));
  return head?.Metadata;
}

/**
 * Streams the key's content, or returns undefined if the key does not exist. After a broken connection, the stream
 * resumes from the last byte received.
 */
export async function download(
  bucket: S3Bucket,
  Key: string,
  abortSignal?: AbortSignal,
): Promise<Readable | undefined> {
  const get = (client: S3Client, Range?: string): Promise<GetObjectCommandOutput | undefined> =>
    client
      .send(new GetObjectCommand({ Bucket: bucket.name, Key, Range }), { abortSignal })
      .catch(ignoring('NoSuchKey'));

  const first = await bucket.request(get, abortSignal);
  if (!first) return undefined;
  let body = first.Body as Readable;
  // SeaweedFS also answers a GET for a key that is only a folder. Such a response has an empty ETag.
  if (first.ETag === '""') {
    body.destroy();
    return undefined;
  }

  let offset = 0;
  /** Undefined after the connection has broken. */
  let reader: AsyncIterator<Uint8Array> | undefined = body[Symbol.asyncIterator]();

  async function reopen(client: S3Client): Promise<AsyncIterator<Uint8Array>> {
    const rest = await get(client, `bytes=${offset}-`);
    if (rest) body = rest.Body as Readable;
    if (rest?.ETag === first?.ETag) return body[Symbol.asyncIterator]();
    throw new DamagedError(`s3://${bucket.name}/${Key} was deleted or replaced while it was being read.`);
  }

  /** Undefined at the end of the content. */
  async function nextChunk(client: S3Client): Promise<Uint8Array | undefined> {
    reader ??= await reopen(client);
    try {
      return (await reader.next()).value;
    } catch (error) {
      if (stream.destroyed || offset === first?.ContentLength) return undefined;
      reader = undefined;
      throw error;
    }
  }

  // Each chunk has its own retries, so a download survives any number of breaks as long as it makes progress.
  async function* chunks(): AsyncGenerator<Uint8Array> {
    for (;;) {
      const chunk = await bucket.request(nextChunk, abortSignal);
      if (!chunk) return;
      offset += chunk.length;
      yield chunk;
    }
  }
  const stream = Readable.from(chunks(), { objectMode: false });
  return stream.once('close', () => body.destroy());
}
