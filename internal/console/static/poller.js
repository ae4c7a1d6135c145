// Asks the broker again and again, and knows whether the last answer can still be taken for live.

// How late an answer may be before what is on the page counts as stale.
const grace = 3000;

export class Poller {
  // Why the last attempt failed, or null.
  error = null;
  #ask; #show; #changed; #interval; #timer;
  #attempt = 0;
  #answeredAt;

  // show is given each answer of ask. changed is called after each attempt, whatever came of it.
  constructor({ ask, show, interval = 1000 }, changed) {
    [this.#ask, this.#show, this.#interval, this.#changed] = [ask, show, interval, changed];
  }

  get late() {
    return Date.now() - this.#answeredAt > this.#interval + grace;
  }

  // Asks at once. An earlier attempt that is still out is ignored, so an old answer never replaces a newer one.
  async poll() {
    this.stop();
    this.#answeredAt ??= Date.now();
    const attempt = this.#attempt, due = performance.now() + this.#interval;
    try {
      const answer = await this.#ask();
      if (attempt !== this.#attempt) return;
      this.#show(answer);
      [this.error, this.#answeredAt] = [null, Date.now()];
    } catch (error) {
      if (attempt !== this.#attempt) return;
      this.error = error;
    }
    this.#timer = setTimeout(() => this.poll(), due - performance.now());
    this.#changed();
  }

  stop() {
    this.#attempt++;
    clearTimeout(this.#timer);
  }
}
