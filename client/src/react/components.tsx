import type { ReactNode } from 'react';
import { actorLabel, type RemoteChange } from './changes.js';

/** Classes that `@rowcast/client/style.css` lights up, or nothing. */
export function remoteChangeClass(change: RemoteChange | null | undefined): string {
  return change ? `rowcast-changed rowcast-${change.kind}` : '';
}

export function RemoteChangeBadge({ change }: { change: RemoteChange | null | undefined }): ReactNode {
  return change ? <span className="rowcast-badge">{actorLabel(change)}</span> : null;
}

export interface RemoteEditNoticeProps {
  change: RemoteChange;
  /** What the form edits, such as "recipe". */
  noun: string;
  onReload: () => void;
  onDismiss: () => void;
}

export function RemoteEditNotice({ change, noun, onReload, onDismiss }: RemoteEditNoticeProps): ReactNode {
  const isGone = change.kind === 'deleted';
  const isExplained = !isGone || change.actor !== null;
  const sentence = `${actorLabel(change)} ${isGone ? 'deleted' : 'saved'} this ${noun} ${change.byMe ? 'elsewhere' : 'while you were editing'}.`;
  return (
    <div className="rowcast-notice" role="alert">
      <p>{isExplained ? sentence : `This ${noun} is no longer available.`}</p>
      {!isGone && (
        <button type="button" onClick={onReload}>
          Load the saved version
        </button>
      )}
      <button type="button" onClick={onDismiss}>
        {isGone ? 'Dismiss' : 'Keep mine'}
      </button>
    </div>
  );
}
