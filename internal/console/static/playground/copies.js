// A client's copy of a book or a table: replaced at each snapshot, and changed by each delta. Payloads come from parseExactly.
import { compare, decimal, textOf } from "./decimal.js";

// One side of a book, best first. direction is 1 if prices rise from the best, and -1 if they fall.
class Side {
  levels = [];

  constructor(direction) {
    this.direction = direction;
  }

  set(fields) {
    const [price, size, ...further] = fields.map(textOf), value = decimal(price);
    let low = 0, high = this.levels.length;
    while (low < high) {
      const middle = (low + high) >> 1;
      if (this.direction * compare(this.levels[middle].value, value) < 0) low = middle + 1;
      else high = middle;
    }
    const held = low < this.levels.length && compare(this.levels[low].value, value) === 0;
    this.levels.splice(low, held ? 1 : 0, ...(decimal(size).sign === 0 ? [] : [{ value, price, size, further }]));
  }
}

export class Book {
  bids = new Side(-1);
  asks = new Side(1);

  apply({ bids, asks }) {
    bids?.forEach((level) => this.bids.set(level));
    asks?.forEach((level) => this.asks.set(level));
  }
}

export class Table {
  rows = new Map();

  apply({ rows }) {
    for (const [key, row] of Object.entries(rows ?? {})) {
      if (row === null) this.rows.delete(key);
      else this.rows.set(key, row);
    }
  }
}
