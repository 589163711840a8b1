// Questions to the kernel. Answers that cannot change are kept, because a busy kernel answers nothing.

const KEPT = 400;
// Of these only the latest matters, so that a held arrow key does not queue up work for stages long passed.
const SUPERSEDING = ["follow", "whereabouts", "document", "inspect", "graph", "devices", "cost"];

export class Superseded extends Error {}

export class Disconnected extends Error {
  message = "The kernel that made this stepper is gone. Run the cell again to get a live one.";
}

export class Channel {
  isClosed = false;
  #model;
  #waiting = new Map();
  #answers = new Map();
  #lanes = new Map();
  #prefix = Math.random().toString(36).slice(2); // Every view of the widget hears every answer.
  #sent = 0;

  constructor(model) {
    this.#model = model;
    model.on("msg:custom", ({ request_id, answer, error, progress }) => {
      const asker = this.#waiting.get(request_id);
      if (!asker) return;
      if (progress) return asker.onProgress?.(progress);
      this.#waiting.delete(request_id);
      if (error) asker.reject(new Error(error));
      else asker.resolve(answer);
    });
  }

  ask(question, details = {}, onProgress = null) {
    const request_id = `${this.#prefix}-${this.#sent++}`;
    return new Promise((resolve, reject) => {
      if (this.isClosed) throw new Disconnected();
      this.#waiting.set(request_id, { resolve, reject, onProgress });
      this.#model.send({ request_id, question, details });
    });
  }

  close() {
    this.isClosed = true;
    for (const { reject } of this.#waiting.values()) reject(new Disconnected());
    this.#waiting.clear();
  }

  recall(question, details = {}) {
    const key = question + JSON.stringify(details);
    if (!this.#answers.has(key)) {
      const answer = SUPERSEDING.includes(question) ? this.#askInTurn(question, details) : this.ask(question, details);
      answer.catch(() => this.#answers.delete(key));
      this.#answers.set(key, answer);
      if (this.#answers.size > KEPT) this.#answers.delete(this.#answers.keys().next().value);
    }
    return this.#answers.get(key);
  }

  forget(question = "") {
    for (const key of this.#answers.keys()) if (key.startsWith(question)) this.#answers.delete(key);
  }

  async #askInTurn(question, details) {
    if (!this.#lanes.has(question)) this.#lanes.set(question, {});
    const lane = this.#lanes.get(question);
    lane.supersede?.();
    if (lane.answered) {
      await new Promise((resolve, reject) => {
        lane.supersede = () => reject(new Superseded());
        lane.answered.then(resolve);
      });
    }
    const answer = this.ask(question, details);
    lane.answered = answer.catch(() => {}).then(() => (lane.answered = null));
    return answer;
  }
}
