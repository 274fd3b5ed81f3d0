const hex = (control: string): string => control.charCodeAt(0).toString(16).padStart(2, '0');

/**
 * Escapes control characters in data and model output, which a terminal would obey and a browser would hide. They
 * become like `\x1b`. Those from DEL up become like `\u009b` instead: JSON.stringify leaves them unescaped, and in this
 * form printed JSON still parses to the same value.
 */
export const printable = (text: string): string =>
  text.replace(/(?![\n\t]|\r\n)\p{Cc}/gu, (control) => `${control < '\x7f' ? '\\x' : '\\u00'}${hex(control)}`);
