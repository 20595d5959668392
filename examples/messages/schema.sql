create table conversations (
    guid text primary key,
    account text not null,
    title text
);

-- A reaction is a row of its own that points at the message it is about. Taking it back adds another row.
create table messages (
    guid text primary key,
    account text not null,
    chat_guid text not null references conversations on delete cascade,
    body text,
    is_from_me boolean not null default false,
    delivery_state text not null default 'sent',
    read_state text not null default 'unread',
    reaction text,
    reaction_removed boolean not null default false,
    reacts_to text references messages on delete cascade
);
create index on messages (account, guid);

create table attachments (
    guid text primary key,
    account text not null,
    message_guid text not null references messages on delete cascade,
    mime_type text not null,
    file_name text,
    transfer_state text not null default 'pending'
);
create index on attachments (account, guid);
