import type { Rowcast } from '@rowcast/client';
import { RowcastProvider, useFeedStatus } from '@rowcast/client/react';
import { type ReactNode, useState } from 'react';
import { Groceries } from './Groceries.js';
import { Recipes } from './Recipes.js';
import { Toasts, toast } from './Toasts.js';

export interface Member {
  tenant: string;
  id: string;
  name: string;
  token: string;
}

const TABS = ['Groceries', 'Recipes'] as const;

export function App({ client, me, members }: { client: Rowcast; me: Member; members: Member[] }): ReactNode {
  const [tab, setTab] = useState<(typeof TABS)[number]>('Groceries');
  return (
    <RowcastProvider
      client={client}
      userId={me.id}
      resources={{ grocery: 'groceries', recipe: 'recipes' }}
      toast={toast}
    >
      <header>
        <h1>{tab}</h1>
        <Status />
        <select
          aria-label="Signed in as"
          value={me.id}
          onChange={(event) => location.assign(`?as=${event.target.value}`)}
        >
          {members.map(({ id, name, tenant }) => (
            <option key={id} value={id}>
              {name} · {tenant}
            </option>
          ))}
        </select>
      </header>
      <main>{tab === 'Groceries' ? <Groceries /> : <Recipes />}</main>
      <Toasts />
      <nav>
        {TABS.map((name) => (
          <button key={name} type="button" aria-pressed={name === tab} onClick={() => setTab(name)}>
            {name}
          </button>
        ))}
      </nav>
    </RowcastProvider>
  );
}

function Status(): ReactNode {
  const status = useFeedStatus();
  return <span className={`status ${status}`}>{status}</span>;
}
