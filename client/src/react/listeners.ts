import { guard } from '../feed.js';

export class Listeners<T> {
  readonly #all = new Set<(value: T) => void>();

  /** Returns the way to stop listening. */
  readonly add = (listener: (value: T) => void): (() => void) => {
    this.#all.add(listener);
    return () => this.#all.delete(listener);
  };

  tell(value: T): void {
    for (const listener of [...this.#all]) guard(() => listener(value));
  }
}
