/** A model can write control characters, which a terminal would obey and a browser would hide. They become `\x1b`. */
export const printable = (text: string): string =>
  text.replace(/(?![\n\t]|\r\n)\p{Cc}/gu, (control) => `\\x${control.charCodeAt(0).toString(16).padStart(2, '0')}`);
