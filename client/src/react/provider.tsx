import { useQueryClient } from '@tanstack/react-query';
import { createContext, type ReactNode, useContext, useEffect, useMemo, useSyncExternalStore } from 'react';
import type { Rowcast } from '../client.js';
import type { FeedStatus } from '../feed.js';
import { Store } from './store.js';

export interface RowcastProviderProps {
  client: Rowcast;
  /** The signed-in user's id. A different one gets an empty cache and a new stream. */
  userId: string;
  /** Each resource's collection, such as `{ grocery: 'groceries', perk: 'credit-cards/-/perks' }`. */
  resources: Record<string, string>;
  /** Shows a message from `useChangeToasts`, with any toast library. */
  toast?: (message: string) => void;
  children?: ReactNode;
}

const StoreContext = createContext<Store | undefined>(undefined);
export const ToastContext = createContext<RowcastProviderProps['toast']>(undefined);

/** Holds the stream open. It belongs inside a `QueryClientProvider`. */
export function RowcastProvider({ client, userId, resources, toast, children }: RowcastProviderProps): ReactNode {
  const queries = useQueryClient();
  // By value, so that an object literal does not reconnect on every render.
  const collections = JSON.stringify(resources);
  const store = useMemo(
    () => new Store(client, queries, JSON.parse(collections), userId),
    [client, queries, collections, userId],
  );
  useEffect(() => store.connect(), [store]);
  return (
    <StoreContext.Provider value={store}>
      <ToastContext.Provider value={toast}>{children}</ToastContext.Provider>
    </StoreContext.Provider>
  );
}

export function useStore(): Store {
  const store = useContext(StoreContext);
  if (!store) throw new Error("Rowcast's hooks need a <RowcastProvider> above them");
  return store;
}

export function useFeedStatus(): FeedStatus {
  const store = useStore();
  const status = (): FeedStatus => store.status;
  return useSyncExternalStore(store.onStatus.add, status, status);
}
