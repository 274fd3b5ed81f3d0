import { InputError, messageOf } from '../../core/errors.ts';
import type { PinnedFile } from '../../core/recipe/dataset-spec.ts';
import type { Access } from '../../infra/access.ts';
import { changedMessage, type Remote } from '../../infra/download.ts';
import { createS3Client, parseS3Url } from '../../store/s3-client.ts';
import type { Origin } from './origin.ts';

export async function s3Origin(url: string, access: Access): Promise<Origin> {
  const source = url.replace(/\/+$/, '');
  access.check(source);
  const { bucket, key } = parseS3Url(source);
  const prefix = key && `${key}/`;
  const { paginateListObjectsV2 } = await import('@aws-sdk/client-s3');
  const client = await createS3Client();
  const files = new Map<string, { size: number; version: string }>();
  try {
    for await (const page of paginateListObjectsV2({ client }, { Bucket: bucket, Prefix: prefix, Delimiter: '/' })) {
      for (const { Key = '', Size = 0, ETag = '' } of page.Contents ?? []) {
        files.set(Key.slice(prefix.length), { size: Size, version: ETag });
      }
    }
  } catch (error) {
    throw new InputError(`Cannot list the model ${source}: ${messageOf(error)}. Check the URL and the AWS settings.`);
  } finally {
    client.destroy();
  }
  return {
    source,
    names: [...files.keys()],
    async pin(name) {
      const location = `${source}/${name}`;
      access.check(location);
      return { location, ...files.get(name)! };
    },
  };
}

async function openObject(
  { location, version }: PinnedFile,
  offset: number,
  signal?: AbortSignal,
): ReturnType<Remote['open']> {
  const { bucket, key } = parseS3Url(location);
  const { GetObjectCommand } = await import('@aws-sdk/client-s3');
  const client = await createS3Client();
  const Range = offset > 0 ? `bytes=${offset}-` : undefined;
  const command = new GetObjectCommand({ Bucket: bucket, Key: key, IfMatch: version, Range });
  const object = await client.send(command, { abortSignal: signal }).catch((error) => {
    client.destroy();
    const status = error.$metadata?.httpStatusCode;
    if (status === 404 || status === 412) throw new InputError(changedMessage(location));
    throw status === 403 ? new InputError(`S3 refuses to give ${location}. Check the AWS credentials.`) : error;
  });
  async function* body(): AsyncIterable<Uint8Array> {
    try {
      // Not every server honours If-Match.
      if (object.ETag !== version) throw new InputError(changedMessage(location));
      yield* object.Body as AsyncIterable<Uint8Array>;
    } finally {
      client.destroy();
    }
  }
  return { offset: object.ContentRange ? offset : 0, body: body() };
}

export const s3ModelFile = (file: PinnedFile): Remote => ({
  open: (offset, { signal }) => openObject(file, offset, signal),
});
