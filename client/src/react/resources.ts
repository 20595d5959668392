import {
  replaceEqualDeep,
  type UseMutationResult,
  type UseQueryResult,
  useMutation,
  useQuery,
} from '@tanstack/react-query';
import type { RowcastRecord } from '../events.js';
import { useFeedStatus, useStore } from './provider.js';

interface Enabled {
  enabled?: boolean;
}

interface Scoped {
  /** The parent's path, such as `credit-cards/1`. */
  parent?: string;
}

/** Query options for a poll that backs the stream up. The hooks here use them, and so can your own queries. */
export function useLiveRefresh(): { refetchInterval: number; staleTime: number } {
  const period = useFeedStatus() === 'live' ? 60_000 : 15_000;
  return { refetchInterval: period, staleTime: period };
}

/** Matches by id, not by position, so that one delete does not render every later row again. */
function keepUnchanged(shown: unknown, fetched: unknown): RowcastRecord[] {
  const [before = [], after] = [shown, fetched] as [RowcastRecord[] | undefined, RowcastRecord[]];
  const known = new Map(before.map((record) => [record.id, record]));
  const kept = after.map((record) => replaceEqualDeep(known.get(record.id), record));
  return shown && kept.length === before.length && kept.every((record, n) => record === before[n]) ? before : kept;
}

export function useResourceList<T extends RowcastRecord>(
  resource: string,
  { parent, filter, enabled }: Enabled & Scoped & { filter?: string } = {},
): UseQueryResult<T[]> {
  const mirror = useStore().mirror(resource);
  return useQuery({
    ...useLiveRefresh(),
    queryKey: mirror.shelf.key({ parent, filter }),
    queryFn: ({ signal }) => mirror.list({ parent, filter }, signal) as Promise<T[]>,
    structuralSharing: keepUnchanged,
    enabled,
  });
}

/** Its data is null if the record is missing, or not yours to read. */
export function useResourceItem<T extends RowcastRecord>(
  resource: string,
  id: string | undefined,
  { enabled = true }: Enabled = {},
): UseQueryResult<T | null> {
  const mirror = useStore().mirror(resource);
  const view = { id: id ?? '' };
  return useQuery({
    ...useLiveRefresh(),
    queryKey: mirror.shelf.key(view),
    queryFn: ({ signal }) => mirror.item(view, signal) as Promise<T | null>,
    enabled: enabled && Boolean(id),
  });
}

/** The mirror waits for the network itself, after it has shown the write. */
const networkMode = 'always';

export function useResourceCreate<T extends RowcastRecord>(
  resource: string,
  { parent }: Scoped = {},
): UseMutationResult<T, Error, Partial<T>> {
  const mirror = useStore().mirror(resource);
  return useMutation({ networkMode, mutationFn: (data) => mirror.create(parent, data) as Promise<T> });
}

export function useResourceUpdate<T extends RowcastRecord>(
  resource: string,
): UseMutationResult<T, Error, { id: string; data: Partial<T> }> {
  const mirror = useStore().mirror(resource);
  return useMutation({ networkMode, mutationFn: ({ id, data }) => mirror.write(id, data) as Promise<T> });
}

export function useResourceDelete(resource: string): UseMutationResult<unknown, Error, string> {
  const mirror = useStore().mirror(resource);
  return useMutation({ networkMode, mutationFn: (id) => mirror.write(id, null) });
}
