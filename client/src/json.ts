import { isInteger, isSafeNumber, LosslessNumber, parse } from 'lossless-json';

function parseNumber(digits: string): number | bigint | LosslessNumber {
  if (isSafeNumber(digits)) return Number(digits);
  return isInteger(digits) ? BigInt(digits) : new LosslessNumber(digits);
}

/** Loses no digit. A `json` column may repeat a key, and the last one wins, as in PostgreSQL. */
export function parseJson<T>(text: string): T {
  return parse(text, null, { parseNumber, onDuplicateKey: ({ newValue }) => newValue }) as T;
}

export { stringify as stringifyJson } from 'lossless-json';
