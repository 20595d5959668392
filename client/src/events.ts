/** Every record has these, beside its exposed columns. */
export interface RowcastRecord {
  id: string;
  path: string;
}

export interface Identity extends RowcastRecord {
  resource: string;
}

export interface ChangeData<T extends RowcastRecord = RowcastRecord> extends Identity {
  actor: string | null;
  actor_name: string | null;
  origin: string | null;
  update_time: string;
  changed_fields?: string[];
  /** Absent on a delete, and where `record_omitted` says that it is too large to send. */
  record?: T;
  record_omitted?: true;
}

interface Payloads<T extends RowcastRecord> {
  'stream.ready': { version: number; resumed: boolean; last_event_id: string; unknown_resources?: string[] };
  'resource.created': ChangeData<T>;
  'resource.updated': ChangeData<T>;
  'resource.deleted': ChangeData<T>;
  'resource.hidden': Identity;
  'access.changed': { resources: string[] };
  'stream.checkpoint': Record<string, never>;
  'stream.reset': { reason: string; message: string; refetch_required: boolean; resume_after_event_id?: string };
  'stream.closed': { reason: 'token_expired' | 'token_revoked' | 'user_removed' | 'shutdown' };
}

/** An event as the gateway sent it. Names that are not listed here may be added: ignore them. */
export type FeedEvent<T extends RowcastRecord = RowcastRecord> = {
  [Name in keyof Payloads<T>]: { name: Name; id: string | undefined; data: Payloads<T>[Name] };
}[keyof Payloads<T>];

/** Whether one cursor is at or after another, in the same history. */
export function hasReached(cursor: string, target: string): boolean {
  const [epoch, sequence] = cursor.split('.');
  const [targetEpoch, targetSequence] = target.split('.');
  return epoch === targetEpoch && Number(sequence) >= Number(targetSequence);
}
