const hex = (control: string): string => control.charCodeAt(0).toString(16).padStart(2, '0');

/**
 * Data and models can hold control characters, which a terminal would obey and a browser would hide. They become
 * `\x1b`. Those from DEL up, which JSON.stringify leaves as they are, become `\u009b`, so that JSON keeps its value.
 */
export const printable = (text: string): string =>
  text.replace(/(?![\n\t]|\r\n)\p{Cc}/gu, (control) => `${control < '\x7f' ? '\\x' : '\\u00'}${hex(control)}`);
