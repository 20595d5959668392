import { Rowcast } from '@rowcast/client';
import { QueryClient, QueryClientProvider } from '@tanstack/react-query';
import { StrictMode } from 'react';
import { createRoot } from 'react-dom/client';
import { App, type Member } from './App.js';

// A real app would ask its own backend for a token. The demo hands out one for each made-up member.
const members: Member[] = await (await fetch('/console/members')).json();
const wanted = new URLSearchParams(location.search).get('as');
const me = members.find((member) => member.id === wanted) ?? (members[0] as Member);

createRoot(document.getElementById('root') as HTMLElement).render(
  <StrictMode>
    <QueryClientProvider client={new QueryClient()}>
      <App client={new Rowcast({ token: me.token })} me={me} members={members} />
    </QueryClientProvider>
  </StrictMode>,
);
