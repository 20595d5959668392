export { LosslessNumber } from 'lossless-json';
export { type Listing, type ListOptions, Rowcast, type RowcastOptions, type WriteOptions } from './client.js';
export type { ChangeData, FeedEvent, RowcastRecord } from './events.js';
export type { FeedOptions, FeedStatus, Subscription } from './feed.js';
export { RowcastError, type TokenSource } from './http.js';
