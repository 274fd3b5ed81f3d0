/** Keeps secrets out of errors and logs. Libraries quote what they were given, so their messages all pass through here. */

const SECRET_VARIABLE = /(^|_)(TOKEN|SECRET|PASSWORD|PASSWD|KEY|APIKEY|KEY_DATA|AUTHORIZATION)$|^TEMPER_WEBHOOK_/i;
/** A shorter value is a placeholder, such as EMPTY, and may be an ordinary word. */
const SHORTEST_SECRET = 8;
const HIDDEN = '[secret]';
/** In `hf://`, an @ starts a revision. */
const URL_LOGIN = /(?<=[a-z\d](?<!\bhf):\/\/)[^\s/?#"]+(?=@)/gi;
const URL_PARAMETER = /(?<=[?&][\w-]{0,40}(?:key|token|secret|password|signature|sig|credential)=)[^\s&#"'\\]+/gi;

/** Returns a function that replaces each secret, as it is or as a URL, JSON or base 64 would spell it. */
export function hider(secrets: readonly string[], shownAs: string): (text: string) => string {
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
    // A value with a stray line break is the one that a library refuses and quotes, often only in part.
    if (SECRET_VARIABLE.test(name)) return [value.trim(), ...value.split(/\s+/)];
    return /^\w+:\/\/[^/:@]*:(.+)@/s.exec(value)?.[1] ?? [];
  });
}

/** Hides the values of variables named like secrets, and the logins and keys in URLs. */
export function withoutSecrets(text: string): string {
  return hider(secretsOfEnvironment(), HIDDEN)(text).replace(URL_LOGIN, HIDDEN).replace(URL_PARAMETER, HIDDEN);
}
