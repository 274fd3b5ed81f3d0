import { franc } from 'franc';

/** From the two-letter codes that rows use to the detector's. With fewer candidates, it errs less on short texts. */
const CODES = new Map(
  `en:eng es:spa pt:por ar:arb hi:hin fr:fra ru:rus de:deu ja:jpn it:ita bn:ben uk:ukr th:tha ur:urd ta:tam te:tel bg:bul
  ko:kor pl:pol he:heb fa:pes vi:vie ne:npi sw:swh kn:kan mr:mar gu:guj pa:pan ml:mal fi:fin zh:cmn nl:nld tr:tur sv:swe
  id:ind el:ell cs:ces hu:hun`
    .split(/\s+/)
    .map((pair) => pair.split(':') as [string, string]),
);
const only = [...CODES.values()];

export const LANGUAGES = [...CODES.keys()];

/** A text with no letters is in no other language, so it passes. */
export function isInLanguage(text: string, language: string): boolean {
  return !/\p{L}/u.test(text) || franc(text, { only, minLength: 1 }) === CODES.get(language);
}
