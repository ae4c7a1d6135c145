// Decimals, exactly. A float would merge prices that differ in their last digits, and respell the rest.

// Parses JSON so that each number keeps its text. JSON.stringify writes that text back.
export const parseExactly = (json) => JSON.parse(json, (_, value, { source }) => (typeof value === "number" ? JSON.rawJSON(source) : value));

// The text of a value from parseExactly, with no quotes around a string.
export const textOf = (value) => (typeof value === "string" ? value : JSON.stringify(value));

// The value is sign × 0.digits × 10^exponent. digits has no zero at either end, so equal values have equal parts.
export function decimal(text) {
  const [, minus, whole, fraction = "", power = 0] = text.match(/^(?:(-)|\+)?(\d*)(?:\.(\d*))?(?:e([+-]?\d+))?$/i) ?? [];
  if (!whole && !fraction) throw new Error(`${text} is not a decimal`);
  const significant = (whole + fraction).replace(/^0+/, "");
  if (!significant) return { sign: 0, digits: "", exponent: 0 };
  return { sign: minus ? -1 : 1, digits: significant.replace(/0+$/, ""), exponent: significant.length - fraction.length + Number(power) };
}

// Negative if a is less than b, zero if they are equal.
export function compare(a, b) {
  if (a.sign !== b.sign) return a.sign - b.sign;
  return a.sign * (a.exponent - b.exponent || (a.digits > b.digits) - (a.digits < b.digits));
}
