import type { S3Client } from '@aws-sdk/client-s3';
import { InputError } from '../../core/errors.ts';

/** The key is taken as typed, as the AWS CLI takes it, and is empty for a bare bucket. */
export function parseS3Url(url: string): { bucket: string; key: string } {
  const [, bucket, key = ''] = /^s3:\/\/([\w.-]+)(?:\/(.*))?$/s.exec(url) ?? [];
  if (!bucket) throw new InputError(`${url} is not an S3 location. Write it as s3://BUCKET/PREFIX.`);
  return { bucket, key };
}

/** How long a connection may stay silent. A transfer that keeps moving has no limit. */
export function s3TimeoutMs(): number {
  const seconds = Number(process.env.TEMPER_S3_TIMEOUT || 20);
  if (!(seconds > 0 && seconds < 86_400)) throw new InputError('TEMPER_S3_TIMEOUT must be a number of seconds.');
  return seconds * 1000;
}

/** A client from AWS's standard settings: variables, profiles and roles. */
export async function createS3Client(): Promise<S3Client> {
  // The warning is about future versions of the SDK, and ours is pinned.
  process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED ??= 'true';
  const { S3Client } = await import('@aws-sdk/client-s3');
  const timeout = s3TimeoutMs();
  const standard = new S3Client({}).config;
  const endpoint =
    (await standard.serviceConfiguredEndpoint?.()) ?? process.env.AWS_ENDPOINT_URL_S3 ?? process.env.AWS_ENDPOINT_URL;
  return new S3Client({
    region: await standard.region().catch(() => process.env.AWS_DEFAULT_REGION || 'us-east-1'),
    followRegionRedirects: true,
    forcePathStyle: Boolean(endpoint),
    // Not every S3 server knows the newer checksums, and what we store is checked by its SHA-256.
    requestChecksumCalculation: 'WHEN_REQUIRED',
    responseChecksumValidation: 'WHEN_REQUIRED',
    requestHandler: { connectionTimeout: Math.min(timeout, 5000), socketTimeout: timeout },
  });
}
