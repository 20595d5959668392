import { type ReactNode, useEffect, useState } from 'react';

const SHOWN_MS = 4000;
const toasts = new EventTarget();

/** A stand-in for a toast library. */
export function toast(message: string): void {
  toasts.dispatchEvent(new CustomEvent('toast', { detail: message }));
}

export function toastError(error: Error): void {
  toast(`Not saved: ${error.message}`);
}

export function Toasts(): ReactNode {
  const [shown, setShown] = useState<CustomEvent<string>[]>([]);
  useEffect(() => {
    const show = (event: Event): void => {
      setShown((all) => [...all, event as CustomEvent<string>]);
      setTimeout(() => setShown((all) => all.filter((other) => other !== event)), SHOWN_MS);
    };
    toasts.addEventListener('toast', show);
    return () => toasts.removeEventListener('toast', show);
  }, []);
  return (
    <div className="toasts" role="status">
      {shown.map((event) => (
        <p key={event.timeStamp}>{event.detail}</p>
      ))}
    </div>
  );
}
