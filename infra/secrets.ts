/**
 * Redacts secrets from errors and logs. Libraries often quote their inputs in errors, so all messages pass through
 * here.
 */

const SECRET_VARIABLE = /(^|_)(TOKEN|SECRET|PASSWORD|PASSWD|KEY|APIKEY|KEY_DATA|AUTHORIZATION)$|^TEMPER_WEBHOOK_/i;
/** A shorter value is a placeholder, such as EMPTY, and may be an ordinary word. */
const SHORTEST_SECRET = 8;
const HIDDEN = '[secret]';
/** The user and password in a URL. `hf://` is excluded, since there an @ starts a revision. */
const URL_LOGIN = /(?<=[a-z\d](?<!\bhf):\/\/)[^\s/?#"]+(?=@)/gi;
const URL_PARAMETER = /(?<=[?&][\w-]{0,40}(?:key|token|secret|password|signature|sig|credential)=)[^\s&#"'\\]+/gi;

/**
 * Returns a function that replaces each secret with `shownAs`, whether it is plain, URL-encoded, JSON-escaped or in
 * base64.
 */
export function redactor(secrets: readonly string[], shownAs: string): (text: string) => string {
  const forms = secrets
    .filter((secret) => secret.length >= SHORTEST_SECRET)
    .flatMap((secret) => [
      secret,
      encodeURIComponent(secret),
      JSON.stringify(secret).slice(1, -1),
      Buffer.from(secret).toString('base64'),
    ])
    .sort((a, b) => b.length - a.length);
  return (text) => forms.reduce((rest, form) => rest.replaceAll(form, shownAs), text);
}

function secretsOfEnvironment(): string[] {
  return Object.entries(process.env).flatMap(([name, value = '']) => {
    // Libraries refuse a value with a stray line break, and often quote only a part of it, so each word is hidden too.
    if (SECRET_VARIABLE.test(name)) return [value.trim(), ...value.split(/\s+/)];
    return /^\w+:\/\/[^/:@]*:(.+)@/s.exec(value)?.[1] ?? [];
  });
}

/** Hides the values of variables named like secrets, and the logins and keys in URLs. */
export function withoutSecrets(text: string): string {
  return redactor(secretsOfEnvironment(), HIDDEN)(text).replace(URL_LOGIN, HIDDEN).replace(URL_PARAMETER, HIDDEN);
}
