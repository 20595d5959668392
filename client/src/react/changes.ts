import type { RowcastRecord } from '../events.js';

/** A change that did not come from this tab. It is already in the cache. */
export interface RemoteChange<T extends RowcastRecord = RowcastRecord> {
  /** A record that left your view counts as deleted, by nobody in particular. */
  kind: 'created' | 'updated' | 'deleted';
  resource: string;
  id: string;
  path: string;
  record?: T;
  /** The record as this tab had it just before, if it did. */
  previous?: T;
  actor: string | null;
  actorName: string | null;
  /** The signed-in user, on another device or tab. */
  byMe: boolean;
}

export function actorLabel(change: Pick<RemoteChange, 'actorName' | 'byMe'>): string {
  return change.byMe ? 'You' : change.actorName || 'Someone';
}
