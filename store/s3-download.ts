import { Readable } from 'node:stream';
import { GetObjectCommand, type GetObjectCommandOutput, HeadObjectCommand } from '@aws-sdk/client-s3';
import { DamagedError } from '../core/errors.ts';
import { ignoring, type S3Bucket } from './s3-bucket.ts';

/** The metadata that the key was written with. */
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

/** The key's content. When a connection breaks, the stream goes on from the byte that it had reached. */
export async function download(
  bucket: S3Bucket,
  Key: string,
  abortSignal?: AbortSignal,
): Promise<Readable | undefined> {
  const get = (Range?: string): Promise<GetObjectCommandOutput | undefined> =>
    bucket
      .request(
        (client) => client.send(new GetObjectCommand({ Bucket: bucket.name, Key, Range }), { abortSignal }),
        abortSignal,
      )
      .catch(ignoring('NoSuchKey'));

  const first = await get();
  if (!first) return undefined;
  let body = first.Body as Readable;
  // SeaweedFS answers for a mere prefix, too. Only that has an empty ETag.
  if (first.ETag === '""') {
    body.destroy();
    return undefined;
  }

  async function* chunks(): AsyncGenerator<Uint8Array> {
    for (let offset = 0, spent = 0; ; ) {
      try {
        for await (const chunk of body) {
          offset += chunk.length;
          spent = 0;
          yield chunk;
        }
        return;
      } catch (error) {
        if (stream.destroyed || offset === first?.ContentLength) return;
        spent = await bucket.recover(error, spent, abortSignal);
      }
      const rest = await get(`bytes=${offset}-`);
      if (rest) body = rest.Body as Readable;
      if (rest?.ETag !== first?.ETag) {
        throw new DamagedError(`s3://${bucket.name}/${Key} was deleted or replaced while it was being read.`);
      }
    }
  }
  const stream = Readable.from(chunks(), { objectMode: false });
  return stream.once('close', () => body.destroy());
}
