import type { RowcastRecord } from '../events.js';
import type { Version } from './shelf.js';

export interface Write {
  /** Null deletes. */
  fields: Partial<RowcastRecord> | null;
  isSent: boolean;
  isAnswered: boolean;
  /** Its own event has come back, so every later event is newer than it. */
  isEchoed: boolean;
}

/** One record's local writes, which are shown on top of whatever the gateway last said of it. */
export class Pending {
  /** Undefined if this tab has never had the record. */
  truth: Version | undefined;
  /** How often `truth` has been replaced. */
  revision = 0;
  writes: Write[] = [];
  /** Writes to one record go out one at a time, so that the last one made wins. */
  queue: Promise<unknown> = Promise.resolve();

  constructor(truth: Version | undefined) {
    this.truth = truth;
  }

  learn(version: Version, isOwnEvent: boolean): void {
    this.truth = version;
    this.revision++;
    const echoed = isOwnEvent && this.writes.find((write) => write.isSent && !write.isEchoed);
    if (echoed) echoed.isEchoed = true;
    this.writes = this.writes.filter((write) => !(write.isEchoed && write.isAnswered));
  }

  get shown(): Version | undefined {
    let record = this.truth;
    for (const { fields } of this.writes) record = fields && record && { ...record, ...fields };
    return record;
  }
}
