export { actorLabel, type RemoteChange } from './changes.js';
export { RemoteChangeBadge, RemoteEditNotice, remoteChangeClass } from './components.js';
export { RowcastProvider, type RowcastProviderProps, useFeedStatus } from './provider.js';
export { useChangeToasts, useRecentRemoteChanges, useRemoteEdits, useResourceEvents } from './remoteChanges.js';
export {
  useLiveRefresh,
  useResourceCreate,
  useResourceDelete,
  useResourceItem,
  useResourceList,
  useResourceUpdate,
} from './resources.js';
