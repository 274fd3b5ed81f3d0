/**
 * The settings of a worker's endpoints. No error here quotes a value, since an API key may have been pasted in the
 * wrong place.
 */
import { existsSync, readFileSync } from 'node:fs';
import { dirname, resolve } from 'node:path';
import { parse, YAMLParseError } from 'yaml';
import { z } from 'zod';
import { InputError } from '../../core/errors.ts';
import { endpointName } from '../../core/interfaces/endpoint.ts';
import { canonicalJson } from '../../core/json.ts';
import { suggestion } from '../../core/text/suggestion.ts';
import { sha256 } from '../files.ts';

function isPlainUrl(text: string): boolean {
  if (!/^https?:\/\//.test(text) || !URL.canParse(text)) return false;
  const { username, password } = new URL(text);
  return !username && !password;
}

const configSchema = z.strictObject({
  /** The base URL, before /chat/completions. Without it, the model runs locally on the engine. */
  url: z.string().refine(isPlainUrl, 'give an http:// or https:// URL with no password in it').optional(),
  model: z.string().min(1),
  /**
   * A label that the operator changes whenever the served model changes. While it stays the same, so does the model.
   */
  revision: z.union([z.string(), z.number()]).optional(),
  keyVariable: z
    .string()
    .regex(/^[A-Z_][A-Z0-9_]*$/, 'give the name of an environment variable, in capitals, and not the key')
    .optional(),
  /** The most tokens, input and output together, that one run may use. */
  budget: z.int().positive().optional(),
  concurrency: z.int().positive().default(8),
  timeoutSeconds: z.number().positive().max(1500).default(300),
  retries: z.int().min(0).default(8),
  backoffSeconds: z.number().min(0).default(1),
  lengthField: z.enum(['max_tokens', 'max_completion_tokens']).default('max_tokens'),
  /** Fields added to each request. A null removes the field. */
  body: z.record(z.string(), z.unknown()).optional(),
});

export type EndpointSettings = z.input<typeof configSchema>;
export type EndpointConfig = z.output<typeof configSchema>;
export type EndpointConfigs = Record<string, EndpointConfig>;

function readYaml(file: string): unknown {
  try {
    return parse(readFileSync(file, 'utf8'), { logLevel: 'error' });
  } catch (error) {
    const line = error instanceof YAMLParseError ? error.linePos?.[0].line : undefined;
    throw new InputError(`The endpoints file ${file} ${line ? `is not YAML, at line ${line}` : 'cannot be read'}.`);
  }
}

/** Takes the path of a YAML file, or its parsed content. A local model's folder is relative to the file. */
export function loadEndpoints(source: string | Record<string, EndpointSettings> = {}): EndpointConfigs {
  const isFile = typeof source === 'string';
  const parsed = z.record(endpointName, configSchema).safeParse(isFile ? readYaml(source) : source);
  if (!parsed.success) {
    const problems = parsed.error.issues.map(({ path, message }) => `  ${path.join('.') || 'the file'}: ${message}`);
    const known = Object.keys(configSchema.shape).join(', ');
    throw new InputError(
      `The endpoints are not valid:\n${problems.join('\n')}\nThe keys of an endpoint are: ${known}.`,
    );
  }
  for (const config of Object.values(parsed.data)) {
    const folder = resolve(isFile ? dirname(source) : '.', config.model);
    if (config.url === undefined && existsSync(folder)) config.model = folder;
  }
  return parsed.data;
}

export function noSuchEndpoint(configs: EndpointConfigs, name: string): InputError {
  const known = Object.keys(configs);
  const hint = known.length > 0 ? `${suggestion(name, known)} ` : '';
  return new InputError(`There is no endpoint "${name}" here. ${hint}Define it in the file given with --endpoints.`);
}

export function configOf(configs: EndpointConfigs = {}, name: string): EndpointConfig {
  if (Object.hasOwn(configs, name)) return configs[name]!;
  throw noSuchEndpoint(configs, name);
}

export function keyOf(name: string, { keyVariable }: EndpointConfig): string | undefined {
  if (keyVariable === undefined) return undefined;
  const key = process.env[keyVariable]?.trim();
  if (key && /^[\x21-\x7e]+$/.test(key)) return key;
  throw new InputError(`The endpoint ${name} has no usable key: set the variable that its keyVariable names.`);
}

/** A hash of the settings that determine which model answers. The URL is left out, since a server may move. */
export const identityOf = ({ url, model, revision, body }: EndpointConfig): string =>
  sha256(canonicalJson({ remote: url !== undefined, model, revision, body }));
