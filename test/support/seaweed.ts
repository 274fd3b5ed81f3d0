import { mkdir, mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { messageOf } from '../../core/errors.ts';
import { isListening, LOOPBACK } from '../../infra/ports.ts';
import { spawnTethered, type Tethered } from '../../infra/tethered.ts';
import { ensureCondaPackages } from '../../infra/toolchain/conda.ts';
import { findProgram } from '../../infra/toolchain/programs.ts';
import { createS3Client } from '../../store/s3-client.ts';
import { quietPorts } from './ports.ts';

export interface Seaweed {
  /** The AWS settings that lead to it. */
  env: Record<string, string>;
  /** An empty bucket. */
  url: string;
  dataFolder: string;
  /** Ends it and deletes its data. */
  stop(): Promise<void>;
  /** SIGKILL. The data stays. */
  kill(): Promise<void>;
  /** Brings it back on the same address and data, killing it first if need be. */
  restart(): Promise<void>;
}

const BUCKET = 'temper';
const credentials = { accessKeyId: 'temper-test', secretAccessKey: 'temper-test-secret' };
const keys = { AWS_ACCESS_KEY_ID: credentials.accessKeyId, AWS_SECRET_ACCESS_KEY: credentials.secretAccessKey };

export async function ensureSeaweed(): Promise<string> {
  if (findProgram('weed')) return findProgram('weed')!;
  try {
    return join(await ensureCondaPackages('seaweedfs', ['seaweedfs']), 'bin', 'weed');
  } catch (error) {
    throw new Error(`The S3 tests need SeaweedFS's weed on PATH, or micromamba to fetch it: ${messageOf(error)}`);
  }
}

async function portFlags(): Promise<{ s3Port: number; flags: string[]; sockets: string[] }> {
  const parts = ['s3', 'master', 'volume', 'filer'];
  const names = parts.flatMap((part) => [`${part}.port`, `${part}.port.grpc`]);
  const ports = await quietPorts(names.length);
  // It makes these whatever it is told, and a kill leaves them behind.
  const sockets = parts.map((part, index) => `/tmp/seaweedfs-${part}-grpc-${ports[2 * index + 1]}.sock`);
  return { s3Port: ports[0]!, sockets, flags: names.map((name, index) => `-${name}=${ports[index]}`) };
}

/** Up means that it takes writes. It holds them back for its first 15 s, all but the very first. */
async function untilServing(server: Tethered, port: number, isNew: boolean): Promise<void> {
  const { CreateBucketCommand, DeleteObjectCommand, PutObjectCommand } = await import('@aws-sdk/client-s3');
  const endpoint = `http://${LOOPBACK}:${port}`;
  const client = await createS3Client({ endpoint, forcePathStyle: true, credentials, maxAttempts: 1 });
  const until = (request: () => Promise<unknown>) =>
    server.until(() =>
      request().then(
        () => true,
        () => false,
      ),
    );
  const probe = { Bucket: BUCKET, Key: 'readiness-probe' };
  await server.until(() => isListening(port));
  if (isNew) await until(() => client.send(new CreateBucketCommand({ Bucket: BUCKET })));
  for (const Body of ['first', 'second']) await until(() => client.send(new PutObjectCommand({ ...probe, Body })));
  await until(() => client.send(new DeleteObjectCommand(probe)));
  client.destroy();
}

/** A real S3 server on loopback, which dies with this process. */
export async function startSeaweed(): Promise<Seaweed> {
  const program = await ensureSeaweed();
  const folder = await mkdtemp(join(tmpdir(), 'temper-s3-'));
  const dataFolder = join(folder, 'data');
  await mkdir(dataFolder);
  const { s3Port, flags, sockets } = await portFlags();
  const args = [
    ...[`-logdir=${folder}`, 'server', `-dir=${dataFolder}`, `-ip=${LOOPBACK}`, '-master.telemetry=false', ...flags],
    ...['-s3', '-s3.port.iceberg=0', `-s3.localSocket=${folder}/s3.sock`, `-filer.localSocket=${folder}/filer.sock`],
    ...['-master.peers=none', '-master.volumeSizeLimitMB=256', '-volume.max=400', '-volume.minFreeSpace=100MiB'],
  ];
  const launch = () => spawnTethered(program, args, { ...process.env, ...keys, WEED_MASTER_VOLUME_GROWTH_COPY_1: '1' });
  let server = launch();
  await untilServing(server, s3Port, true);

  const endpoint = `http://${LOOPBACK}:${s3Port}`;
  return {
    env: {
      ...keys,
      AWS_ENDPOINT_URL: endpoint,
      AWS_ENDPOINT_URL_S3: endpoint,
      AWS_REGION: 'us-east-1',
      // Whoever runs the tests may have settings for a real account.
      AWS_PROFILE: '',
      AWS_SESSION_TOKEN: '',
      AWS_IGNORE_CONFIGURED_ENDPOINT_URLS: 'false',
      AWS_EC2_METADATA_DISABLED: 'true',
    },
    url: `s3://${BUCKET}`,
    dataFolder,
    kill: () => server.kill(),
    async restart() {
      await server.kill();
      server = launch();
      await untilServing(server, s3Port, false);
    },
    async stop() {
      await server.kill();
      for (const path of [folder, ...sockets]) await rm(path, { recursive: true, force: true });
    },
  };
}
