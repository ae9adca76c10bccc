// Numbers in the reader's own style, which is also the one that the form reads.
const styled = (number, options) =>
  (number + 0).toLocaleString(undefined, { numberingSystem: "latn", ...options });

export const DECIMAL_MARK = styled(0.5)[1] === "," ? "," : ".";

// No digit is padding: a large number keeps all its whole digits, and its cents.
export function figure(number, digits = 5, keepsZeros = false) {
  if (!Number.isFinite(number)) return "";
  const size = Math.abs(number);
  const rounding = { maximumSignificantDigits: digits };
  if (size >= 1e13 || (size > 0 && size < 1e-4)) {
    return styled(number, { notation: "scientific", ...rounding });
  }
  const zeros = keepsZeros && !Number.isInteger(number);
  if (size >= 10 ** (digits - 2)) {
    return styled(number, { maximumFractionDigits: 2, minimumFractionDigits: zeros ? 2 : 0 });
  }
  return styled(number, { ...rounding, minimumSignificantDigits: zeros ? digits : 1 });
}

// For a column, in which 0.480 should line up with 0.547.
export const aligned = (number, digits) => figure(number, digits, true);

export const count = (number) => styled(number, { maximumFractionDigits: 0 });

export const percent = (share) => styled(share, { style: "percent", maximumFractionDigits: 1 });

export const pValue = (p) => (p !== null && p < 1e-4 ? `< ${figure(1e-4)}` : figure(p, 2));

export const interval = (lower, upper, digits) =>
  lower === null || upper === null
    ? ""
    : `${aligned(lower, digits) || "-∞"} to ${aligned(upper, digits) || "∞"}`;

// An input's value as a user would type it.
export function typed(value) {
  if (Array.isArray(value)) return value.map(typed).join("; ");
  if (typeof value === "boolean") return value ? "TRUE" : "FALSE";
  return typeof value === "number" ? String(value).replace(".", DECIMAL_MARK) : String(value);
}
