import type { RowcastRecord } from '@rowcast/client';
import {
  RemoteChangeBadge,
  RemoteEditNotice,
  remoteChangeClass,
  useRecentRemoteChanges,
  useRemoteEdits,
  useResourceItem,
  useResourceList,
  useResourceUpdate,
} from '@rowcast/client/react';
import { type ReactNode, useState } from 'react';
import { toastError } from './Toasts.js';

interface Recipe extends RowcastRecord {
  title: string;
  steps: string;
  private: boolean;
}

export function Recipes(): ReactNode {
  const { data: recipes } = useResourceList<Recipe>('recipe');
  const recent = useRecentRemoteChanges<Recipe>('recipe');
  const [editing, setEditing] = useState<string>();
  if (editing) return <Editor id={editing} onDone={() => setEditing(undefined)} />;
  return (
    <ul className="card">
      {recipes?.map((recipe) => (
        <li key={recipe.id} className={remoteChangeClass(recent.get(recipe.id))}>
          <button type="button" onClick={() => setEditing(recipe.id)}>
            <span className="name">{recipe.title}</span>
            {recipe.private && <small>private</small>}
            <RemoteChangeBadge change={recent.get(recipe.id)} />
          </button>
        </li>
      ))}
    </ul>
  );
}

function Editor({ id, onDone }: { id: string; onDone: () => void }): ReactNode {
  const { data: recipe } = useResourceItem<Recipe>('recipe', id);
  const update = useResourceUpdate<Recipe>('recipe');
  const remote = useRemoteEdits<Recipe>('recipe', id);
  const [formVersion, setFormVersion] = useState(0);
  const reload = (): void => {
    setFormVersion((version) => version + 1);
    remote.dismiss();
  };
  const save = (data: Partial<Recipe>): void => update.mutate({ id, data }, { onSuccess: onDone, onError: toastError });
  return (
    <>
      {remote.change && (
        <RemoteEditNotice change={remote.change} noun="recipe" onReload={reload} onDismiss={remote.dismiss} />
      )}
      {recipe && <RecipeForm key={formVersion} initialData={recipe} onSave={save} />}
      <button type="button" onClick={onDone}>
        Back
      </button>
    </>
  );
}

function RecipeForm({
  initialData,
  onSave,
}: {
  initialData: Recipe;
  onSave: (data: Partial<Recipe>) => void;
}): ReactNode {
  const [draft, setDraft] = useState(initialData);
  const edit = (fields: Partial<Recipe>): void => setDraft({ ...draft, ...fields });
  return (
    <form
      className="recipe"
      onSubmit={(event) => {
        event.preventDefault();
        onSave({ title: draft.title, steps: draft.steps, private: draft.private });
      }}
    >
      <input
        aria-label="Title"
        required
        value={draft.title}
        onChange={(event) => edit({ title: event.target.value })}
      />
      <textarea
        aria-label="Steps"
        rows={6}
        value={draft.steps}
        onChange={(event) => edit({ steps: event.target.value })}
      />
      <label>
        <input type="checkbox" checked={draft.private} onChange={(event) => edit({ private: event.target.checked })} />
        Private
      </label>
      <button type="submit">Save</button>
    </form>
  );
}
