import assert from "node:assert/strict";
import { test } from "node:test";
import { compareDecimals, parseKeepingText, roundsAsDouble } from "../dist/decimal.js";

test("decimals are ordered exactly, however they are spelt", () => {
  const rising = [
    ["-1e3", "-1000.0"],
    ["-0.5", "-5E-1", "-.5"],
    ["0", "-0", "0.00", "0e9"],
    ["0.001", "1e-3"],
    ["0.1"],
    ["0.10000000000000000001"],
    ["9", "09", "+9."],
    ["100.5", "100.50", "1.005e2"],
    ["1e400"],
  ].flatMap((spellings, rank) => spellings.map((text) => ({ text, rank })));
  for (const a of rising) {
    for (const b of rising) assert.equal(Math.sign(compareDecimals(a.text, b.text)), Math.sign(a.rank - b.rank), `${a.text} and ${b.text}`);
  }
  for (const text of ["", ".", "1e", "0x10", "1 "]) assert.throws(() => compareDecimals(text, "1"), SyntaxError);
});

test("only the numbers that a double would round become strings", () => {
  const json = String.raw`{"a\"1":[0.1,1.50,9007199254740993,1e999,-0.10000000000000000001],"b":"\\","c":"9007199254740993"}`;
  assert.deepEqual(parseKeepingText(json, roundsAsDouble), {
    'a"1': [0.1, 1.5, "9007199254740993", "1e999", "-0.10000000000000000001"],
    b: "\\",
    c: "9007199254740993",
  });
});
