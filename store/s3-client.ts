import type { S3Client, S3ClientConfig } from '@aws-sdk/client-s3';
import { InputError } from '../core/errors.ts';

/** As in the AWS CLI, the key is not percent-decoded. It is empty for a bare bucket. */
export function parseS3Url(url: string): { bucket: string; key: string } {
  const [, bucket, key = ''] = /^s3:\/\/([\w.-]+)(?:\/(.*))?$/s.exec(url) ?? [];
  if (!bucket) throw new InputError(`${url} is not an S3 location. Write it as s3://BUCKET/PREFIX.`);
  return { bucket, key };
}

/** How long a connection may stay silent. A transfer that keeps moving has no limit. */
function timeoutMs(): number {
  const seconds = Number(process.env.TEMPER_S3_TIMEOUT || 20);
  if (!(seconds > 0 && seconds < 86_400)) throw new InputError('TEMPER_S3_TIMEOUT must be a number of seconds.');
  return seconds * 1000;
}

/**
 * The region from the environment or the AWS profile. Unlike the SDK's lookup, this never waits for the EC2 metadata
 * service. If the region is wrong, the client follows S3's redirect.
 */
async function configuredRegion(): Promise<string> {
  const { loadConfig, NODE_REGION_CONFIG_FILE_OPTIONS } = await import('@smithy/core/config');
  const selectors = {
    environmentVariableSelector: (env: NodeJS.ProcessEnv) => env.AWS_REGION || env.AWS_DEFAULT_REGION || undefined,
    configFileSelector: (profile: Record<string, string | undefined>) => profile.region,
    default: 'us-east-1',
  };
  return loadConfig(selectors, NODE_REGION_CONFIG_FILE_OPTIONS)();
}

/** A client from AWS's standard settings: variables, profiles and roles. */
export async function createS3Client(overrides: S3ClientConfig = {}): Promise<S3Client> {
  // The warning is about future versions of the SDK, and ours is pinned.
  process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED ??= 'true';
  const { S3Client } = await import('@aws-sdk/client-s3');
  const timeout = timeoutMs();
  const region = await configuredRegion();
  const endpoint = await new S3Client({ region }).config.serviceConfiguredEndpoint?.();
  if (endpoint && !(/^https?:\/\//.test(endpoint) && URL.canParse(endpoint))) {
    throw new InputError(`The S3 endpoint ${endpoint} is not a URL. Set AWS_ENDPOINT_URL to http(s)://HOST:PORT.`);
  }
  return new S3Client({
    region,
    followRegionRedirects: true,
    ...(endpoint && { endpoint, forcePathStyle: true }),
    // Not every S3 server knows the newer checksums, and what we store is checked by its SHA-256.
    requestChecksumCalculation: 'WHEN_REQUIRED',
    responseChecksumValidation: 'WHEN_REQUIRED',
    requestHandler: { connectionTimeout: timeout, socketTimeout: timeout },
    ...overrides,
  });
}
